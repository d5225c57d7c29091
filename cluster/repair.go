package cluster

import (
	"context"
	"path"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/fenced"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// restartCommitLog comes only on the namespace's coordinator, which alone can have found the log damaged.
func (n *Node) restartCommitLog(ctx context.Context, shared *table.Shared, namespace string, at ids.Offset) error {
	place := fenced.Place{Store: shared.Logs, Dir: path.Join(shared.CommitsDirOf(namespace), "log"), Writer: n.config.Member.ID()}
	return changelog.Restart(ctx, place, vfs.NewMem(), "/log", at)
}
