// Package tarnv1 holds the messages and gRPC stubs of the protobuf package
// tarn.v1. After changing a .proto file, run proto/generate.sh.
package tarnv1
