package debezium

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/source/cell"
	"github.com/tarn-db/tarn/source/jsonrow"
)

// A message is the members of one JSON object from Debezium.
type message []member

type member struct {
	name string
	cell.Cell
}

// eachMember visits an object or an array that is valid JSON.
func eachMember(nested string, visit jsonrow.Visitor) error {
	return jsonrow.Each(nested, func(name string, v cell.Cell) error {
		if v.Form == cell.MarkedString {
			v.Form = cell.JSONString // In an event, how a string is escaped means nothing.
		}
		return visit(name, v)
	})
}

func appendMembers(m message, object string) (message, error) {
	err := eachMember(object, func(name string, v cell.Cell) error {
		m = append(m, member{name, v})
		return nil
	})
	return m, err
}

// membersOf ends at a string that is not Unicode. If a column takes that string, its conversion refuses it.
func membersOf(nested string) message {
	m, _ := appendMembers(nil, nested)
	return m
}

func (m message) get(name string) cell.Cell {
	for _, has := range m {
		if has.name == name {
			return has.Cell
		}
	}
	return cell.Cell{}
}

func (m message) has(name string) bool { return m.get(name).Form != cell.Absent }

// within reports whether m has no members but these.
func (m message) within(names ...string) bool {
	return !slices.ContainsFunc(m, func(has member) bool { return !slices.Contains(names, has.name) })
}

// objectText returns the text of an object, and nothing for any other value.
func objectText(c cell.Cell) string {
	if c.IsObject() {
		return c.Text
	}
	return ""
}

// carriesNoRow knows heartbeats, the bounds of transactions and changes of schema, each by all of its members.
func (m message) carriesNoRow() bool {
	status := m.get("status").Text
	return m.has("ts_ms") && m.within("ts_ms", "ts_us", "ts_ns") ||
		(status == "BEGIN" || status == "END") && m.has("event_count") && m.has("data_collections") &&
			m.within("status", "id", "event_count", "data_collections", "ts_ms", "transaction_epoch", "transaction_rank") ||
		m.get("source").IsObject() && (m.has("ddl") || m.has("tableChanges")) &&
			m.within("source", "ts_ms", "databaseName", "schemaName", "ddl", "tableChanges")
}

func (m message) isEnvelope() bool {
	hasRow := m.has("before") || m.has("after")
	return hasRow && m.has("op") && (m.get("source").IsObject() || m.get("before").IsObject() || m.get("after").IsObject()) ||
		(hasRow || m.has("op")) && m.within("op", "before", "after", "source", "transaction", "ts_ms", "ts_us", "ts_ns", "message", "updateDescription")
}

func (e *Event) readEnvelope(m message) (err error) {
	if e.op = m.get("op").Text; e.op == "" {
		return errors.New(`the event has no "op". For rows with an operation column of their own, use --op-column`)
	}
	e.source.sentAt = m.get("ts_ms").Text
	if info := m.get("source"); info.IsObject() {
		err = eachMember(info.Text, e.source.set)
	}
	before, after := m.get("before"), m.get("after")
	e.before, e.after = objectText(before), objectText(after)
	if err != nil || before.Form != cell.JSONString && after.Form != cell.JSONString {
		return err
	}
	// Only MongoDB's connector sends a row as text.
	e.source.connector = mongo
	if e.before, err = plainDocument(before); err == nil {
		e.after, err = plainDocument(after)
	}
	return err
}

// The members that Debezium's ExtractNewRecordState adds to a flattened row.
const (
	deletedMember = "__deleted"
	opMember      = "__op"
)

// sourceMember returns the member of "source" that a flattened row's member stands for, or "".
func sourceMember(name string) string {
	if bare, added := strings.CutPrefix(name, "__source_"); added {
		return bare
	} else if bare, added = strings.CutPrefix(name, "__"); added && slices.Contains(sourceMembers, bare) {
		return bare
	}
	return ""
}

// describesChange reports whether a member of a flattened row is from its envelope.
func describesChange(name string) bool {
	return strings.HasPrefix(name, "__") && (sourceMember(name) != "" || strings.HasPrefix(name, "__transaction_") ||
		slices.Contains([]string{deletedMember, opMember, "__ts_ms", "__ts_us", "__ts_ns"}, name))
}

func (e *Event) readFlat(m message, body string) error {
	for _, has := range m {
		_ = e.source.set(sourceMember(has.name), has.Cell) // It never fails.
	}
	e.flat, e.op = true, cmp.Or(m.get(opMember).Text, "u")
	switch deleted := m.get(deletedMember); {
	case deleted.Text == "true":
		e.op = "d"
	case !deleted.IsNull() && deleted.Text != "false":
		return errors.New(`"__deleted" is neither true nor false`)
	case !m.has(opMember) && e.source.snapshot != "" && e.source.snapshot != "false":
		e.op = "r"
	}
	if e.op == "d" {
		e.before = body
	} else {
		e.after = body
	}
	return nil
}
