package iceberg

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/lake"
)

// fence makes every commit fail that was worked out from base or from an older version.
//
// Each commit asserts the last partition field id. That id only grows, exists in an empty table too, and means
// nothing to readers. So the fence adds a spec with one more field, and removes it in the same commit.
func (c *restCatalog) fence(ctx context.Context, guard lake.Guard, base *version) error {
	fieldID, specID := lastPartitionID(base.metadata)+1, 0
	for _, spec := range base.PartitionSpecs() {
		specID = max(specID, spec.ID()+1)
	}
	field := object{"source-id": c.layout.Key[0], "field-id": fieldID, "transform": "void", "name": "fence_" + strconv.Itoa(fieldID) + nameSuffix(c.layout)}
	change := requireAsIn(base.metadata, c.layout.Hosting.NoTags)
	change.Updates = []any{
		object{"action": table.UpdateAddSpec, "spec": object{"spec-id": specID, "fields": []object{field}}}, table.NewRemoveSpecUpdate([]int{specID}),
	}
	err := c.send(ctx, guard, change)
	if isRefused(err) && statusOf(err) != http.StatusConflict {
		// Older catalogs cannot remove a spec. One that no file uses does no harm.
		change.Updates = slices.Clip(change.Updates[:1])
		err = c.send(ctx, guard, change)
	}
	if err == nil && lastPartitionID(c.last.Load().metadata) < fieldID {
		err = fmt.Errorf("the catalog %s does not raise the table's last-partition-id", c.rest.URL)
	}
	if err != nil && !errors.Is(err, lake.ErrConflict) {
		return fmt.Errorf("cannot shut out the table's earlier coordinator: %w", err)
	}
	return err
}

func lastPartitionID(m *metadata) int { return orZero(m.LastPartitionSpecID()) }
