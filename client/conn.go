package client

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/tarn-db/tarn/internal/errs"
	"github.com/tarn-db/tarn/internal/warehouse"
)

// tableConn names one table's UUID in every call, so that no retry reaches another table of its name.
type tableConn struct {
	conn grpc.ClientConnInterface
	uuid string
}

func (c tableConn) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	return c.conn.Invoke(metadata.AppendToOutgoingContext(ctx, warehouse.UUIDHeader, c.uuid), method, request, reply, options...)
}

func (c tableConn) NewStream(ctx context.Context, stream *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return c.conn.NewStream(metadata.AppendToOutgoingContext(ctx, warehouse.UUIDHeader, c.uuid), stream, method, options...)
}

// afterTries corrects the error of a write's last try. Bad input promises that
// nothing was written, which says nothing of the tries before it.
func afterTries(err error, tries int) error {
	if tries > 1 && (errors.Is(err, errs.ErrInvalid) || errors.Is(err, errs.ErrNotFound)) {
		return fmt.Errorf("%s. An earlier try, whose answer was lost, may have applied some or all of the rows", err.Error())
	}
	return err
}
