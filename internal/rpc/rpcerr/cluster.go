package rpcerr

import (
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
)

// A node of a cluster answers a health check with these headers.
const (
	ClusterHeader = "tarn-cluster"
	// SelfHeader has the address that the node advertises, and NodesHeader that of each node that it knows of.
	SelfHeader  = "tarn-node"
	NodesHeader = "tarn-nodes"
)

// UnbegunTrailer ends a failed call that has had no effect, and so can be sent again whatever it does.
const UnbegunTrailer = "tarn-unbegun"

// Unbegun reports whether a failed unary call has certainly had no effect, from what grpc.Peer and grpc.Trailer gave.
func Unbegun(reached peer.Peer, trailer metadata.MD) bool {
	return reached.Addr == nil || len(trailer.Get(UnbegunTrailer)) > 0
}
