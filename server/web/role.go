package web

import (
	"net/http"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
)

// Role lets other handlers on the listener keep the pages' rules. It returns what
// a request's token allows, or errs.ErrDenied if another site's page could have sent it.
func (c Config) Role(r *http.Request) (rpc.Role, error) {
	if c.Loopback && c.Tokens == nil && !namesLoopback(r.Host) || fromAnotherOrigin(r) {
		return rpc.NoRole, errs.Newf(errs.ErrDenied,
			"this server answers no page of another origin and, on loopback without tokens, only to localhost or a loopback address")
	}
	return c.Tokens.Role(tokenOf(r)), nil
}
