package iceberg

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
)

func namespaceRoute(layout catalog.Layout) string {
	return "/namespaces/" + url.PathEscape(layout.Namespace)
}

func tableRoute(layout catalog.Layout) string {
	return namespaceRoute(layout) + "/tables/" + url.PathEscape(layout.Name)
}

// loadResult is the catalog's LoadTableResult, and its CommitTableResponse.
type loadResult struct {
	Location string          `json:"metadata-location"`
	Metadata json.RawMessage `json:"metadata"`
	// Config and Credentials may hold secrets.
	Config      map[string]string `json:"config"`
	Credentials []struct {
		Prefix string
		Config map[string]string
	} `json:"storage-credentials"`

	// The request sends tag as its ETag, and asks for vended credentials if withCredentials is set.
	tag             string
	withCredentials bool
}

func (r loadResult) version() (*version, error) {
	m, err := decodeMetadata(r.Metadata)
	if err != nil {
		return nil, errs.Corruptf("what the catalog gives as %s is not readable Iceberg metadata: %w", r.Location, err)
	}
	return &version{metadata: m, location: r.Location}, nil
}

// restCatalog commits to someone else's catalog, which writes the metadata files.
type restCatalog struct {
	*metadataFolder
	rest   *restClient
	env    env.Env
	layout catalog.Layout

	// A load relies on the last answer for headTTL, so that writes do not each ask the catalog.
	// A commit from a stale answer fails the requirements that it sends.
	mu     sync.Mutex
	answer atomic.Pointer[restAnswer]
	// tag is the catalog's ETag for the last version.
	tag string
}

type restAnswer struct {
	at  time.Time
	err error
}

func (c *restCatalog) load(ctx context.Context) (*version, error) {
	if answer := c.answer.Load(); answer != nil && answer.err != nil {
		// While the catalog is down, one caller at a time waits for it.
		if !c.mu.TryLock() {
			return nil, answer.err
		}
	} else {
		c.mu.Lock()
	}
	defer c.mu.Unlock()
	answer := c.answer.Load()
	if answer == nil || !isRecent(answer.at, c.env.Now()) {
		err := c.fetch(ctx)
		if ctx.Err() != nil && err != nil {
			return nil, err
		}
		answer = &restAnswer{c.env.Now(), err}
		c.answer.Store(answer)
	}
	if answer.err != nil {
		return nil, answer.err
	}
	return c.last.Load(), nil
}

func (c *restCatalog) fetch(ctx context.Context) error {
	result := loadResult{tag: c.tag}
	switch err := c.rest.call(ctx, http.MethodGet, tableRoute(c.layout), nil, &result); {
	case statusOf(err) == http.StatusNotModified && c.tag != "":
		return nil
	case statusOf(err) == http.StatusNotFound:
		return errs.Corruptf("%w for %s.%s in %s", errNoMetadata, c.layout.Namespace, c.layout.Name, err.Error())
	case err != nil:
		return err
	}
	return c.accept(ctx, result)
}

// accept makes a catalog's answer the last version. It needs mu.
func (c *restCatalog) accept(ctx context.Context, result loadResult) error {
	if last := c.last.Load(); last != nil && last.location == result.Location && result.Location != "" {
		c.tag = result.tag
		return nil
	}
	v, err := result.version()
	if err != nil {
		return err
	}
	if err := checkOwner(c.store, c.layout, v); err != nil {
		return err
	}
	if c.layout.Hosting.NoTags {
		if v.metadata, err = v.withTagsFromProperties(); err != nil {
			return err
		}
	}
	if err := c.leaveHint(ctx, v.location); err != nil {
		return err
	}
	c.last.Store(v)
	c.tag = result.tag
	return nil
}

// checkOwner refuses a copy of the lake that would commit to the original's table. Elsewhere the table's
// location shows a copy, but one that a catalog chose is the same for both.
func checkOwner(s store.Store, layout catalog.Layout, v *version) error {
	owner, isSet := v.Properties()[ownerProperty]
	if key, _ := s.Key(owner); !isSet || layout.Hosting.Location == "" || key == layout.OwnDir || v.TableUUID().String() != layout.UUID {
		return nil
	}
	return errs.Corruptf("the table at %s is written from %s, and %s is a copy of that or was moved. If the other is gone for good, set the table's property %s to this one, in its catalog",
		v.Location(), owner, s.Location(layout.OwnDir), ownerProperty)
}

// commitIDProperty is set by a commit that may have nothing else to say.
const commitIDProperty = "tarn.commit-id"

func (c *restCatalog) swap(ctx context.Context, guard lake.Guard, base *version, next *metadata) error {
	if base == nil {
		var result loadResult
		err := c.register(ctx, next, &result)
		return c.finishCommit(ctx, result, err)
	}
	change := describeChange(base.metadata, next, c.layout.Hosting.NoTags)
	if len(next.Snapshots()) == len(base.Snapshots()) {
		// If nothing changed, the catalog would keep its metadata file, which gc takes for superseded.
		change.add(table.NewSetPropertiesUpdate(ice.Properties{commitIDProperty: c.env.UUID().String()}))
	}
	err := c.send(ctx, guard, change)
	if next.Version() > base.Version() && statusOf(err) != 0 && !errors.Is(err, lake.ErrConflict) {
		err = fmt.Errorf("%w. If it cannot upgrade the table, go back with tarn alter %s.%s set iceberg.format-version=%d", err, c.layout.Namespace, c.layout.Name, base.Version())
	}
	return err
}

func (c *restCatalog) send(ctx context.Context, guard lake.Guard, change restChange) error {
	if err := guard(ctx); err != nil {
		return err
	}
	result, err := c.rest.commit(ctx, c.layout, change)
	return c.finishCommit(ctx, result, err)
}

// finishCommit takes in the answer to a commit.
func (c *restCatalog) finishCommit(ctx context.Context, result loadResult, err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answer.Store(nil)
	if statusOf(err) == http.StatusConflict {
		return fmt.Errorf("%w: %w", lake.ErrConflict, err)
	} else if err == nil {
		err = c.accept(ctx, result)
	}
	if err == nil {
		c.answer.Store(&restAnswer{at: c.env.Now()})
	}
	return err
}

func (c *restClient) commit(ctx context.Context, layout catalog.Layout, change restChange) (result loadResult, _ error) {
	change.Identifier = object{"namespace": []string{layout.Namespace}, "name": layout.Name}
	err := c.call(ctx, http.MethodPost, tableRoute(layout), change, &result)
	return result, err
}

func (c *restCatalog) register(ctx context.Context, first *metadata, result *loadResult) error {
	data, err := first.encode()
	if err != nil {
		return err
	}
	key := path.Join(c.dir, "00000-"+c.env.UUID().String()+plainSuffix)
	if err := c.ensureNamespace(ctx); err != nil {
		return err
	} else if err := c.store.Put(ctx, key, data); err != nil {
		return err
	}
	return c.rest.call(ctx, http.MethodPost, namespaceRoute(c.layout)+"/register", object{"name": c.layout.Name, "metadata-location": first.spell(c.store.Location(key))}, result)
}

// ensureNamespace looks first, since Tarn may have the right to use a namespace, and not to create one.
func (c *restCatalog) ensureNamespace(ctx context.Context) error {
	err := c.rest.call(ctx, http.MethodGet, namespaceRoute(c.layout), nil, nil)
	if statusOf(err) != http.StatusNotFound {
		// Nor need it have the right to look. The next request says what matters.
		if isRefused(err) {
			return nil
		}
		return err
	}
	err = c.rest.call(ctx, http.MethodPost, "/namespaces", object{"namespace": []string{c.layout.Namespace}, "properties": object{}}, nil)
	if statusOf(err) == http.StatusConflict {
		return nil
	} else if isRefused(err) {
		// The status must not pass for that of a refused table.
		return errs.Newf(errs.ErrDenied, "cannot create the namespace %s: %s. Create it there first", c.layout.Namespace, err.Error())
	}
	return err
}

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
