// Package nodes tests a cluster in one process (R16 to R19). Its nodes are real warehouses that share
// two stores and a registry, and every call that leaves a node can be failed, delayed or paused.
// It has only tests: transcripts of single races, and seeded histories that are checked against a model.
package nodes
