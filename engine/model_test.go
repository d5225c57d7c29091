package engine

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// model is a table as a map, with its merge engine written out plainly. Its
// key is (id, tag).
type model struct {
	engine   string
	columns  []string
	defaults map[string]string
	// rows is by key, then by column.
	rows       map[string]map[string]string
	tombstones map[string]int
}

const modelColumns = "id int, tag string, version int, n int, s string"

func newModel(engine string) *model {
	return &model{
		engine: engine, columns: []string{"id", "tag", "version", "n", "s"},
		defaults: map[string]string{}, rows: map[string]map[string]string{}, tombstones: map[string]int{},
	}
}

func number(text string) int { return must(strconv.Atoi(text)) }

func (m *model) version(key string) (version int, known bool) {
	if r, live := m.rows[key]; live {
		return number(r["version"]), true
	}
	version, known = m.tombstones[key]
	return version, known
}

// upsert takes a value for each column, _ if the row lacks it.
func (m *model) upsert(values []string) {
	key := values[0] + " " + values[1]
	old, exists := m.rows[key]
	if held, known := m.version(key); m.engine == "first" && exists || m.engine == "versioned:version" && known && number(values[2]) < held {
		return
	}
	next := map[string]string{}
	for i, column := range m.columns {
		switch value := values[i]; {
		case value == "_" && exists:
			next[column] = old[column]
		case value == "_" && m.defaults[column] != "":
			next[column] = m.defaults[column]
		case value == "_":
			next[column] = "null"
		case m.engine == "aggregate" && exists:
			next[column] = aggregate(column, old[column], value)
		default:
			next[column] = value
		}
	}
	m.rows[key] = next
	delete(m.tombstones, key)
}

var modelFunctions = map[string]string{"version": "max", "n": "sum", "s": "first_non_null"}

func aggregate(column, old, value string) string {
	switch {
	case value == "null":
		return old
	case old == "null":
		return value
	case column == "version":
		return fmt.Sprint(max(number(old), number(value)))
	case column == "n":
		return fmt.Sprint(number(old) + number(value))
	case column == "s":
		return old
	}
	return value
}

func (m *model) remove(key, version string) {
	if m.engine == "first" {
		return
	}
	if m.engine == "versioned:version" && version != "null" {
		if held, known := m.version(key); known && number(version) < held {
			return
		}
		m.tombstones[key] = number(version)
	}
	delete(m.rows, key)
}

func (m *model) addColumn(name, fallback string) {
	m.columns, m.defaults[name] = append(m.columns, name), fallback
	for _, r := range m.rows {
		r[name] = fallback
	}
}

func (m *model) renameColumn(i int, name string) {
	old := m.columns[i]
	m.columns[i], m.defaults[name] = name, m.defaults[old]
	for _, r := range m.rows {
		r[name] = r[old]
	}
}

// lines returns the rows for which keep is true.
func (m *model) lines(keep func(map[string]string) bool) (lines []string) {
	for _, key := range slices.Sorted(maps.Keys(m.rows)) {
		var values []string
		for _, column := range m.columns {
			values = append(values, m.rows[key][column])
		}
		if keep == nil || keep(m.rows[key]) {
			lines = append(lines, strings.Join(values, " "))
		}
	}
	return lines
}
