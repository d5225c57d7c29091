package server

import (
	"context"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/rpc"
	"github.com/tarn-db/tarn/internal/rpc/wire"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

func (s service) Pin(ctx context.Context, r *tarnv1.PinRequest) (*tarnv1.PinResponse, error) {
	options, err := wire.From[api.PinOptions](r)
	if err != nil {
		return nil, err
	}
	pin, err := s.engine.Pin(ctx, r.GetNamespace(), options)
	if err != nil {
		return nil, err
	}
	response := &tarnv1.PinResponse{CatalogPath: api.Endpoints{Pins: rpc.PinsPath}.AtPin(pin.ID)}
	return response, wire.Copy(response, pin)
}

func (s service) Unpin(ctx context.Context, r *tarnv1.UnpinRequest) (*tarnv1.UnpinResponse, error) {
	return &tarnv1.UnpinResponse{}, s.engine.Unpin(ctx, r.GetId())
}
