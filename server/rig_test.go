package server_test

import (
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/tarn-db/tarn/internal/testing/servertest"
	"github.com/tarn-db/tarn/server"
)

func TestMain(m *testing.M) { servertest.Main(m) }

// rig also has the calls that only these tests make.
type rig struct{ *servertest.Rig }

func newRig(t *testing.T, config server.Config) *rig { return &rig{servertest.Start(t, config)} }

// wantCode requires an error with a gRPC code.
func (r *rig) wantCode(err error, code codes.Code) {
	r.Helper()
	if status.Code(err) != code {
		r.Fatalf("got %v, want %s", err, code)
	}
}

// dial returns a gRPC connection that has no setting of Tarn's.
func (r *rig) dial(options ...grpc.DialOption) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+r.Server.Addr(), append(options, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	r.OK(err)
	r.Cleanup(func() { r.OK(conn.Close()) })
	return conn
}
