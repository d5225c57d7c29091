package restcatalog

import (
	"errors"
	"fmt"
	"net/http"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
	"github.com/tarn-db/tarn/lake"
)

// failure is the specification's ErrorModel. Clients choose their exception by its code and type.
type failure struct {
	Message string `json:"message"`
	Type    string `json:"type"`
	Code    int    `json:"code"`
}

func (f *failure) Error() string { return f.Message }

func failf(code int, kind, format string, args ...any) *failure {
	return &failure{fmt.Sprintf(format, args...), kind, code}
}

// classes has the first match win.
var classes = []struct {
	class error
	code  int
	kind  string
}{
	{lake.ErrConflict, http.StatusConflict, "CommitFailedException"},
	{errs.ErrInvalid, http.StatusBadRequest, "BadRequestException"},
	{errs.ErrStopped, http.StatusBadRequest, "BadRequestException"},
	{errs.ErrNotFound, http.StatusNotFound, "NoSuchTableException"},
	{errs.ErrDenied, http.StatusForbidden, "ForbiddenException"},
	{errs.ErrRetry, http.StatusServiceUnavailable, "ServiceUnavailableException"},
	{errs.ErrClosed, http.StatusServiceUnavailable, "ServiceUnavailableException"},
}

func classify(err error) *failure {
	if f, is := errors.AsType[*failure](err); is {
		return f
	}
	for _, c := range classes {
		if errors.Is(err, c.class) {
			return failf(c.code, c.kind, "%v", err)
		}
	}
	return failf(http.StatusInternalServerError, "InternalServerError", "%v", err)
}

// Code returns the gRPC code that an operation's result is counted under.
func Code(err error) codes.Code {
	if err == nil {
		return codes.OK
	}
	switch classify(err).Code {
	case http.StatusNotFound:
		return codes.NotFound
	case http.StatusConflict:
		return codes.Aborted
	}
	return status.Code(rpc.ToStatus(err))
}

// refuse uses 403, which the specification allows for every operation, and no client tries again.
func refuse(reason string) handler {
	return func(http.ResponseWriter, *http.Request) error { return errs.Newf(errs.ErrDenied, "%s", reason) }
}
