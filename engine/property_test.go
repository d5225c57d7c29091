package engine

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake/laketest"
	"github.com/tarn-db/tarn/snapshot"
)

var (
	seeds        = flag.Uint64("seeds", 4, "how many histories to run for each merge engine")
	onlyFormat   = flag.String("format", "", "the lake format of every history. By default the seed and the engine pick one")
	modelEngines = []string{"last", "first", "versioned:version", "aggregate"}
)

// history is a seeded run of writes and schema changes against a table and its
// model. A second seed decides when rounds, restarts and crashes fall among them.
type history struct {
	*fixture
	model            *model
	writes, schedule *rand.Rand
	stepsLeft        int
	widened          bool
	// expiring is set if the changelog may no longer replay to the table.
	expiring bool
	// atCut is the table at the running round's cut, and inLake at the last commit's.
	atCut, inLake tableState
	// landed counts the writes that fell after each step of a round.
	landed map[snapshot.Step]int
}

func TestEnginesAgreeWithTheModel(t *testing.T) {
	t.Parallel()
	for _, engine := range modelEngines {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			landed := map[snapshot.Step]int{}
			for seed := range *seeds {
				if testing.Short() && seed != 3 {
					continue
				}
				t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
					first, second := runHistory(t, engine, seed, 1, landed), runHistory(t, engine, seed, 2, landed)
					if !slices.Equal(first, second) {
						t.Errorf("the schedule changed the changelog:\n%q\n%q", first, second)
					}
				})
			}
			if len(landed) < len(steps) {
				t.Errorf("writes fell only after %v", landed)
			}
		})
	}
}

func newHistory(t *testing.T, engine string, seed, schedule uint64, landed map[snapshot.Step]int) *history {
	h := &history{
		model: newModel(engine), stepsLeft: 60, landed: landed,
		writes: rand.New(rand.NewPCG(seed, 0)), schedule: rand.New(rand.NewPCG(seed, schedule)),
	}
	spec := api.TableSpec{
		Key: []string{"id", "tag"}, Merge: engine, Buckets: []int{1, 3}[seed%2],
		PartitionBy: [][]string{nil, nil, {"s"}, {"truncate(4, version)", "tag"}}[seed%4],
		Options:     map[string]string{"parquet.row-group-rows": "4"},
	}
	turn := seed + seed/4 + uint64(slices.Index(modelEngines, engine))
	if spec.Format = cmp.Or(*onlyFormat, laketest.Formats[turn%uint64(len(laketest.Formats))]); spec.Format == "paimon" && spec.PartitionBy != nil {
		spec.PartitionBy = []string{"tag"}
	}
	if engine == "aggregate" {
		spec.Aggregates = modelFunctions
	}
	h.fixture = newFixture(t, modelColumns, spec, Limits{SegmentBytes: 3000, SortBytes: 700})
	h.afterStep = h.betweenSteps
	return h
}

func runHistory(t *testing.T, engine string, seed, schedule uint64, landed map[snapshot.Step]int) (changelog []string) {
	h := newHistory(t, engine, seed, schedule, landed)
	for h.stepsLeft > 0 {
		switch roll := h.schedule.IntN(20); {
		case roll < 4:
			h.round()
		case roll == 4:
			h.reopen()
		case roll == 5:
			h.crash()
		case roll == 6:
			h.loseState()
		default:
			h.step()
		}
		h.verify()
	}
	h.afterStep = nil
	h.tier()
	h.expectLake(h.model.lines(nil)...)
	if h.isPaimon() {
		h.expectStream(0, nil, h.model.lines(nil)...)
	}
	return h.changes()
}

func (h *history) round() {
	if _, err := h.Tier(ctx); errors.Is(err, errInjected) {
		h.crash()
	} else {
		check(err)
	}
	h.same("the lake after a round", h.lakeRows(), h.inLake.lines...)
}

// tableState is the model at one moment.
type tableState struct {
	columns *schema.Schema
	lines   []string
}

func (h *history) now() tableState { return tableState{h.Definition().Schema(), h.model.lines(nil)} }

// under returns the same rows after a change of columns. The histories' only default is 7.
func (s tableState) under(columns *schema.Schema) tableState {
	next := tableState{columns: columns}
	for _, line := range s.lines {
		var values []string
		for _, f := range columns.Fields {
			switch at := s.columns.Index(f.ID); {
			case at >= 0:
				values = append(values, strings.Fields(line)[at])
			case f.Default != nil:
				values = append(values, "7")
			default:
				values = append(values, "null")
			}
		}
		next.lines = append(next.lines, strings.Join(values, " "))
	}
	return next
}

func (h *history) betweenSteps(step snapshot.Step) error {
	switch step {
	case snapshot.Cut:
		h.atCut = h.now()
	case snapshot.Commit:
		if changesNoRow(must(h.Lake.Head(ctx)).Tarn) {
			h.inLake = h.inLake.under(h.atCut.columns)
		} else {
			h.inLake = h.atCut
		}
	}
	if h.schedule.IntN(2) == 0 && h.stepsLeft > 0 {
		h.step()
		h.landed[step]++
	}
	h.verify()
	h.same(fmt.Sprint("the lake after the step ", step), h.lakeRows(), h.inLake.lines...)
	if h.schedule.IntN(25) == 0 {
		return errInjected
	}
	return nil
}

func (h *history) verify() {
	h.Helper()
	if h.expiring {
		h.same("the union read", h.scan(api.Query{}), h.model.lines(nil)...)
		keys := slices.Concat(numbered(0, 11, "%d x"), numbered(0, 11, "%d y"))
		h.same("lookups", linesOf(must(h.Lookup(ctx, textBatch(h.keyColumns(), keys...)))), h.model.lines(nil)...)
	} else {
		h.expect(h.model.lines(nil)...)
	}
	id, version := fmt.Sprint(h.schedule.IntN(12)), h.schedule.IntN(10)
	h.same("a filter on the key", h.scan(api.Query{Where: "id = " + id}),
		h.model.lines(func(r map[string]string) bool { return r["id"] == id })...)
	h.same("a filter on values", h.scan(api.Query{Where: fmt.Sprint("s = 'a' OR version > ", version)}),
		h.model.lines(func(r map[string]string) bool { return r["s"] == "a" || number(r["version"]) > version })...)
}

func (h *history) step() {
	h.stepsLeft--
	switch roll := h.writes.IntN(50); {
	case roll == 0:
		must(h.truncate())
		clear(h.model.rows)
		clear(h.model.tombstones)
	case roll < 7:
		h.changeSchema()
	case roll < 20:
		h.deleteSome()
	case roll < 30 && h.model.engine != "first":
		h.upsertSome(api.Partial)
	default:
		h.upsertSome(api.Upsert)
	}
}

func (h *history) pick(choices ...string) string { return choices[h.writes.IntN(len(choices))] }

func (h *history) someKey() []string {
	return []string{fmt.Sprint(h.writes.IntN(12)), h.pick("x", "y")}
}

func (h *history) upsertSome(mode api.Mode) {
	var rows []string
	for range 1 + h.writes.IntN(10) {
		values := append(h.someKey(), fmt.Sprint(h.writes.IntN(10)), h.pick("null", "-1", "0", "5"), h.pick("null", "a", "b"))
		for len(values) < len(h.model.columns) {
			values = append(values, h.pick("null", "1", "2"))
		}
		for i := 3; i < len(values) && mode == api.Partial; i++ {
			values[i] = h.pick(values[i], "_")
		}
		h.model.upsert(values)
		rows = append(rows, strings.Join(values, " "))
	}
	must(h.Write(ctx, textBatch(h.model.columns, rows...), mode, api.Identity{}))
}

func (h *history) deleteSome() {
	var rows []string
	for range 1 + h.writes.IntN(6) {
		key, version := strings.Join(h.someKey(), " "), h.pick("null", "3", "6", "9")
		h.model.remove(key, version)
		rows = append(rows, key+" "+version)
	}
	must(h.try(api.Delete, "id tag version", rows...))
}

func (h *history) changeSchema() {
	const fixed = 5
	m := h.model
	extra, name := fixed+h.writes.IntN(3), h.pick("p", "q", "r")
	switch taken := slices.Contains(m.columns, name); {
	case !h.widened && h.writes.IntN(3) == 0:
		for _, column := range []string{"id", "version", "n"} {
			if column != "id" || !h.isPaimon() {
				h.alter(catalog.WidenColumn(column, schema.Type{Kind: schema.Long}))
			}
		}
		h.widened = true
	case taken:
		h.alter(catalog.DropColumn(name))
		m.columns = slices.DeleteFunc(m.columns, func(column string) bool { return column == name })
	case extra < len(m.columns):
		h.alter(catalog.RenameColumn(m.columns[extra], name))
		m.renameColumn(extra, name)
	default:
		fallback := h.pick("null", "7")
		h.alter(addColumn(name + " long default " + fallback))
		m.addColumn(name, fallback)
	}
}
