package rpc

import (
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
)

// UUIDHeader is the metadata in which a call may say which table of its name it means.
const UUIDHeader = "tarn-table-uuid"

// A server answers a health check with these headers, which say where its HTTP side is,
// whether that needs a token, and whether its lake is on S3.
const (
	URLHeader   = "tarn-http-url"
	TokenHeader = "tarn-http-needs-token"
	S3Header    = "tarn-lake-on-s3"
)

// The paths of the Iceberg REST catalogs, below the URL in URLHeader.
const (
	LivePath = "/live"
	LakePath = "/lake"
)

// A node of a cluster also answers a health check with these headers.
const (
	ClusterHeader = "tarn-cluster"
	// SelfHeader has the address that the node advertises, and NodesHeader that of each node that it knows of.
	SelfHeader  = "tarn-node"
	NodesHeader = "tarn-nodes"
)

// NotStartedTrailer ends a failed call that has had no effect, and so can be sent again whatever it does.
const NotStartedTrailer = "tarn-unbegun"

// NotStarted reports whether a failed unary call has certainly had no effect, from what grpc.Peer and grpc.Trailer gave.
func NotStarted(reached peer.Peer, trailer metadata.MD) bool {
	return reached.Addr == nil || len(trailer.Get(NotStartedTrailer)) > 0
}

// First returns the first of a header's values, or nothing.
func First(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}
