// Package simulation has only tests. They run the real engine on a simulated
// disk, lake and clock, under the faults of docs/faults.md, against a model.
package simulation
