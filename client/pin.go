package client

import (
	"context"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc/wire"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// Pin keeps a read point of all a namespace's tables for a term.
func (c *Client) Pin(ctx context.Context, namespace string, options api.PinOptions) (api.Pin, error) {
	request := &tarnv1.PinRequest{Namespace: namespace}
	if err := wire.Copy(request, options); err != nil {
		return api.Pin{}, err
	}
	// This comes first, so that its failure leaves no pin whose id nobody knows.
	var endpoints api.Endpoints
	err := c.retry(ctx, func() (err error) {
		endpoints, err = c.Endpoints(ctx)
		return errs.Ignore(err, errNoCatalog)
	})
	if err != nil {
		return api.Pin{}, err
	}
	pin, err := valueOf[api.Pin](c.rows.Pin(ctx, request))
	if err == nil && endpoints.Pins != "" {
		pin.CatalogURL = endpoints.AtPin(pin.ID)
	}
	return pin, err
}

// Unpin ends a pin before its term does.
func (c *Client) Unpin(ctx context.Context, id string) error {
	_, err := c.rows.Unpin(ctx, &tarnv1.UnpinRequest{Id: id})
	return err
}
