package iceberg

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"

	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/store"
)

// This file puts a new table into someone else's catalog, and learns what the catalog made of it.

const (
	registerCall = "POST /namespaces/{namespace}/register"
	createCall   = "POST /namespaces/{namespace}/tables"
	commitCall   = "POST /namespaces/{namespace}/tables/{table}"
)

func (f cataloged) Establish(ctx context.Context, columns *schema.Schema) (made catalog.Established, _ error) {
	t := f.open(f.layout)
	first, err := firstMetadata(f.layout, columns, t.newLocation(), f.env.Now())
	if err != nil {
		return made, err
	}
	result, err := f.registerOrCreate(ctx, t.catalog.versionKeeper.(*restCatalog), first)
	if err != nil {
		return made, err
	}
	v, err := result.version()
	if err != nil {
		return made, err
	}
	made.UUID, made.LastFieldID = v.TableUUID().String(), v.LastColumnID()
	if made.FieldIDs, err = compareCreated(first, v.metadata); err != nil {
		return made, errs.Invalidf("the catalog %s did not make the table as Tarn needs it: %w", f.rest.URL, err)
	}
	located, err := f.atLocationOf(ctx, v)
	if err == nil {
		err = located.checkShared(ctx, v)
	}
	if err == nil && located.layout.Hosting.Location != "" {
		err = located.checkLocation(ctx)
	}
	if err != nil {
		return made, fmt.Errorf("the catalog %s put the table at %s: %w", f.rest.URL, v.Location(), err)
	}
	made.Hosting = located.layout.Hosting
	made.Hosting.PartitionFieldIDs = unusualPartitionIDs(v.PartitionSpec())
	made.Hosting.NoTags, err = located.tryTags(ctx, first, v)
	return made, err
}

// registerOrCreate prefers to register, which keeps the table in the lake, and its UUID and ids as they are.
func (f cataloged) registerOrCreate(ctx context.Context, c *restCatalog, first *metadata) (result loadResult, _ error) {
	config, err := f.rest.configuration(ctx)
	if err != nil {
		return result, err
	}
	registers, creates := config.mayServe(registerCall), config.mayServe(createCall)
	if !config.mayServe(commitCall) || !registers && !creates {
		return result, errs.Invalidf("by the endpoints that it lists, the catalog %s is read-only: Tarn must create or register a table, and commit to it", f.rest.URL)
	}
	var unregistered error
	if registers {
		err = c.register(ctx, first, &result)
		// Glue answers a call that it lacks with 200, and an error in the body.
		if err == nil && result.Metadata == nil {
			err = &statusError{http.StatusNotImplemented, "its reply has no table"}
		}
		if !isRefused(err) || statusOf(err) == http.StatusConflict || !creates {
			return result, explainCreation(first, err)
		} else if !isUnsupported(statusOf(err)) {
			unregistered = err
		}
		err = f.store.DeleteAll(ctx, f.Dir(f.layout))
	} else {
		err = c.ensureNamespace(ctx)
	}
	if err != nil {
		return result, err
	}
	if result, err = f.create(ctx, first); err != nil && unregistered != nil && unregistered.Error() != err.Error() {
		err = fmt.Errorf("%w. Before that, it refused to register the table: %s", err, unregistered.Error())
	}
	return result, explainCreation(first, err)
}

func (f cataloged) create(ctx context.Context, first *metadata) (result loadResult, _ error) {
	properties := maps.Clone(first.Properties())
	properties["format-version"], properties[creationProperty] = strconv.Itoa(first.Version()), f.layout.UUID
	// The key's sort order comes with a later commit. Given here, it would be the only one, and Spark needs the empty one too.
	request := object{
		"name": f.layout.Name, "schema": first.CurrentSchema(), "partition-spec": first.PartitionSpec(), "write-order": table.UnsortedSortOrder,
		"properties": properties, "stage-create": false,
	}
	if exact, has := first.exactSchemas[first.CurrentSchema().ID]; has {
		request["schema"] = exact
	}
	route := namespaceRoute(f.layout) + "/tables"
	err := f.rest.call(ctx, http.MethodPost, route, request, &result)
	if statusOf(err) != http.StatusBadRequest {
		return result, err
	}
	// Glue picks no location.
	request["location"] = first.Location()
	again := f.rest.call(ctx, http.MethodPost, route, request, &result)
	if isRefused(again) && again.Error() != err.Error() {
		again = fmt.Errorf("%w. When Tarn proposed the location %s, %s", err, first.Location(), again.Error())
	}
	return result, again
}

const version2Advice = "If it takes only format version 2, create the table with --set iceberg.format-version=2"

func explainCreation(first *metadata, err error) error {
	switch status := statusOf(err); {
	case status == http.StatusConflict:
		return errs.Newf(errs.ErrExists, "%w", err)
	case !isRefused(err) && status != http.StatusInternalServerError || status == http.StatusForbidden:
		return err
	case first.Version() > oldestVersion:
		err = fmt.Errorf("%w. %s", err, version2Advice)
	}
	if isRefused(err) {
		return errs.Invalidf("%w", err)
	}
	return err
}

// compareCreated returns the catalog's id for each of Tarn's fields, or says what else the catalog changed.
func compareCreated(asked, made *metadata) (map[int]int, error) {
	if made.laterFormat != 0 || made.Version() != asked.Version() {
		err := fmt.Errorf("it has format version %d, not %d", max(made.laterFormat, made.Version()), asked.Version())
		if made.Version() == oldestVersion {
			err = fmt.Errorf("%w. %s", err, version2Advice)
		}
		return nil, err
	} else if len(made.Snapshots()) > 0 {
		return nil, errors.New("it has a snapshot already")
	}
	byName := map[string]ice.NestedField{}
	for _, f := range flatFields(made.CurrentSchema()) {
		byName[f.Name] = f
	}
	renumbered, fields := map[int]int{}, flatFields(asked.CurrentSchema())
	for _, id := range slices.Sorted(maps.Keys(fields)) {
		want := fields[id]
		switch got, found := byName[want.Name]; {
		case !found:
			return nil, fmt.Errorf("it has no column %q, but the columns %q", want.Name, slices.Sorted(maps.Keys(byName)))
		case retyped(want.Type, got.Type):
			return nil, fmt.Errorf("column %q is a %s, not a %s", want.Name, got.Type, want.Type)
		case got.Required != want.Required || fmt.Sprint(got.InitialDefault) != fmt.Sprint(want.InitialDefault):
			return nil, fmt.Errorf("column %q differs in its default, or in whether it may be null", want.Name)
		default:
			renumbered[id] = got.ID
		}
	}
	if len(byName) != len(fields) {
		return nil, fmt.Errorf("it has further columns, among %q", slices.Sorted(maps.Keys(byName)))
	}
	want, got := asked.PartitionSpec(), made.PartitionSpec()
	same := want.NumFields() == got.NumFields()
	for i := 0; same && i < want.NumFields(); i++ {
		same = renumbered[want.Field(i).SourceID()] == got.Field(i).SourceID() && want.Field(i).Transform.Equals(got.Field(i).Transform)
	}
	if !same {
		return nil, fmt.Errorf("its partitioning is %s, not %s", describeSpec(&got, made.CurrentSchema()), describeSpec(&want, asked.CurrentSchema()))
	}
	return renumbered, nil
}

func unusualPartitionIDs(spec ice.PartitionSpec) []int {
	var ids []int
	usual := true
	for i, f := range spec.Fields() {
		ids, usual = append(ids, f.FieldID), usual && f.FieldID == ice.PartitionDataIDStart+i
	}
	if usual {
		return nil
	}
	return ids
}

// atLocationOf returns the format that reaches a new table's files, wherever the catalog has put them.
func (f cataloged) atLocationOf(ctx context.Context, v *version) (cataloged, error) {
	layout, location := f.layout, strings.TrimRight(v.Location(), "/")
	layout.UUID, layout.Hosting = v.TableUUID().String(), catalog.Hosting{}
	if key, err := f.lake.Key(location); err != nil || key != f.Dir(layout) {
		layout.Hosting.Location = location
	}
	located, err := f.at(layout)
	if err != nil || !strings.HasPrefix(located.store.Location(f.Dir(layout)), "s3:") || layout.Hosting.Location == "" {
		return located, err
	}
	// A catalog that has no credentials to vend may refuse whoever asks for them.
	settings, err := located.storageSettings(ctx, true)
	if err != nil && !isRefused(err) {
		return located, err
	}
	layout.Hosting.Vended = settings[accessKeySetting] != ""
	return f.at(layout)
}

// checkShared refuses a folder that means one disk to the catalog and another to Tarn.
func (f cataloged) checkShared(ctx context.Context, v *version) error {
	if store.IsURL(f.store.Location(f.Dir(f.layout))) {
		return nil
	}
	key, outside := f.store.Key(v.location)
	if outside == nil {
		if _, err := f.store.Get(ctx, key); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return errs.Invalidf("its metadata file %s is not in that folder on this machine. Mount the catalog's folder at the same path, or use S3", v.location)
}

// checkLocation refuses a folder in which gc or a drop could delete what is not the table's.
func (f cataloged) checkLocation(ctx context.Context) error {
	dir := f.Dir(f.layout)
	ownRoot, _, _ := strings.Cut(f.layout.OwnDir, "/")
	inLake, _ := f.lake.Key(f.layout.Hosting.Location)
	if key, _ := f.store.Key(f.lake.Location(f.layout.OwnDir)); key != f.layout.OwnDir || strings.HasPrefix(inLake+"/", ownRoot+"/") {
		return errs.Invalidf("that overlaps Tarn's own files, in %s. Give Tarn a lake outside it", f.lake.Location(ownRoot))
	}
	return f.store.Walk(ctx, dir, func(key string, e store.Entry) error {
		if isMetadataFile(key) || strings.Contains(path.Base(key), trialPrefix) || e.Unfinished {
			return nil
		}
		return errs.Newf(errs.ErrExists, "that holds files that are not Tarn's, such as %s. Move them, or pick another name", f.store.Location(key))
	})
}
