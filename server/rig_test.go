package server_test

import (
	"testing"

	"github.com/tarn-db/tarn/internal/testing/servertest"
	"github.com/tarn-db/tarn/server"
)

func TestMain(m *testing.M) { servertest.Main(m) }

// rig also has the calls that only these tests make.
type rig struct{ *servertest.Rig }

func newRig(t *testing.T, config server.Config) *rig { return &rig{servertest.Start(t, config)} }
