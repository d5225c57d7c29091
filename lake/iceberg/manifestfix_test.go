package iceberg

import (
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/tarn-db/tarn/internal/data/schema"
)

func TestManifestsSpellOutEveryScale(t *testing.T) {
	t.Parallel()
	for _, p := range []schema.Partition{by(2, schema.Identity, 0), by(2, schema.Truncate, 10)} {
		for _, scale := range []int{0, 2} {
			f := newFixture(t, testLayout(2, p), fmt.Sprintf(`id long, "avro.schema" decimal(20,%d)`, scale))
			file := f.place(record{int64(1), decimal128.FromI64(-70)})
			file.Rows = 1
			f.add(file)
			equal(t, "partition", f.files()[0].Partition, file.Partition)
			spelled := 0
			for _, e := range must(f.store.List(ctx, f.catalog.dir)) {
				if strings.HasSuffix(e.Name, "-m0.avro") {
					content := must(f.store.Get(ctx, path.Join(f.catalog.dir, e.Name)))
					spelled += strings.Count(string(content), fmt.Sprintf(`"scale":%d`, scale))
				}
			}
			equal(t, "scales in the manifest", spelled, 1)
		}
	}
}
