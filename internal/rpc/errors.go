package rpc

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// classes lets an error's class cross gRPC as its status code. It is searched from the top, in both directions.
var classes = []struct {
	class error
	code  codes.Code
}{
	{errs.ErrInvalid, codes.InvalidArgument},
	{errs.ErrInvalid, codes.ResourceExhausted}, // What gRPC itself says of a message past the limit.
	{errs.ErrNotFound, codes.NotFound},
	{errs.ErrExists, codes.AlreadyExists},
	{errs.ErrCorrupt, codes.DataLoss},
	{errs.ErrStopped, codes.FailedPrecondition},
	{errs.ErrInDoubt, codes.Aborted},
	{errs.ErrRetry, codes.Unavailable},
	{errs.ErrClosed, codes.Unavailable},
	{errs.ErrDenied, codes.PermissionDenied},
	{errs.ErrDenied, codes.Unauthenticated},
	{context.Canceled, codes.Canceled},
	{context.DeadlineExceeded, codes.DeadlineExceeded},
}

// ToStatus returns err as a server sends it.
func ToStatus(err error) error {
	if err == nil {
		return nil
	}
	for _, c := range classes {
		if errors.Is(err, c.class) {
			return status.Error(c.code, err.Error())
		}
	}
	return status.Convert(err).Err()
}

// FromStatus returns what a call failed with as an error of the same class.
func FromStatus(err error) error {
	s, isStatus := status.FromError(err)
	if err == nil || !isStatus {
		return err
	}
	for _, c := range classes {
		if c.code == s.Code() {
			return errs.Newf(c.class, "%s", s.Message())
		}
	}
	return errors.New(s.Message())
}
