// Package formats lists the lake formats that Tarn has.
package formats

import (
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/iceberg"
	"github.com/tarn-db/tarn/lake/paimon"
)

// All returns the lake formats by name.
func All(s store.Store, e env.Env) map[string]lake.Format {
	return map[string]lake.Format{"iceberg": iceberg.New(s, e), "paimon": paimon.New(s, e)}
}
