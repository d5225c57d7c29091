// Package transfers has only tests. Their clients move amounts between the rows of several tables, all at once, while
// faults fall between the steps of commits. What the clients are told must fit one serial order (R17, R18, R19).
package transfers
