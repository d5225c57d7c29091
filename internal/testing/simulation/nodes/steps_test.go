package nodes

import (
	"bytes"
	"context"
	"strings"
	"sync/atomic"

	nodev1 "github.com/tarn-db/tarn/proto/tarn/node/v1"
)

// step is one of a commit's steps, as the calls that leave its coordinator show it.
type step string

// Taking the locks makes no call. It lies between spooling and whichever step comes next.
const (
	spooling   step = "spool"
	proposing  step = "propose"
	staging    step = "stage"
	preparing  step = "prepare"
	committing step = "commit"
	concluding step = "conclude"
	finishing  step = "finish"
)

var commitSteps = []step{spooling, proposing, staging, preparing, committing, concluding, finishing}

func at(s step) func(call) bool { return func(c call) bool { return c.step == s } }

func stepOfRequest(request *nodev1.Request) step {
	switch {
	case request.GetFinish() != nil:
		return finishing
	case request.GetStage() == nil:
		return ""
	case request.GetStage().GetCommits() == nil:
		return staging
	}
	return preparing
}

// hasProposed is the key of an *atomic.Bool in a transaction's context. It tells that transaction's definitions from any others.
type hasProposed struct{}

func transactionContext() context.Context {
	return context.WithValue(ctx, hasProposed{}, new(atomic.Bool))
}

const commitLogDir = "/transactions/"

func stepOfPut(ctx context.Context, key string, data []byte) step {
	proposed, _ := ctx.Value(hasProposed{}).(*atomic.Bool)
	switch {
	case strings.Contains(key, commitLogDir) && bytes.Contains(data, []byte(`{"commit":`)):
		return committing
	case proposed == nil || !strings.Contains(key, "/definitions/"):
		return ""
	case proposed.Load():
		return concluding
	case bytes.Contains(data, []byte(`"proposal"`)):
		proposed.Store(true)
		return proposing
	}
	return ""
}
