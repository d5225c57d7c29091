package input

import (
	"cmp"
	"errors"
	"slices"
	"strings"
)

// A message is the members of one JSON object from Debezium.
type message []member

type member struct {
	name string
	cell
}

func eachMember(object string, visit visitor) error {
	_, err := scanParts(object, func(name string, v cell) error {
		if v.form == markedString {
			v.form = jsonString // In an event, how a string is escaped means nothing.
		}
		return visit(name, v)
	})
	return err
}

func appendMembers(m message, object string) (message, error) {
	err := eachMember(object, func(name string, v cell) error {
		m = append(m, member{name, v})
		return nil
	})
	return m, err
}

func (m message) get(name string) cell {
	for _, has := range m {
		if has.name == name {
			return has.cell
		}
	}
	return cell{}
}

func (m message) has(name string) bool { return m.get(name).form != absent }

// within reports whether m has no members but these.
func (m message) within(names ...string) bool {
	return !slices.ContainsFunc(m, func(has member) bool { return !slices.Contains(names, has.name) })
}

func (c cell) isObject() bool { return c.form == nestedJSON && c.text[0] == '{' }

// object returns the text of an object, and nothing for any other value.
func (c cell) object() string {
	if c.isObject() {
		return c.text
	}
	return ""
}

// carriesNoRow knows heartbeats, the bounds of transactions and changes of schema, each by all of its members.
func (m message) carriesNoRow() bool {
	status := m.get("status").text
	return m.has("ts_ms") && m.within("ts_ms", "ts_us", "ts_ns") ||
		(status == "BEGIN" || status == "END") && m.has("event_count") && m.has("data_collections") &&
			m.within("status", "id", "event_count", "data_collections", "ts_ms", "transaction_epoch", "transaction_rank") ||
		m.get("source").isObject() && (m.has("ddl") || m.has("tableChanges")) &&
			m.within("source", "ts_ms", "databaseName", "schemaName", "ddl", "tableChanges")
}

func (m message) isEnvelope() bool {
	hasRow := m.has("before") || m.has("after")
	return hasRow && m.has("op") && (m.get("source").isObject() || m.get("before").isObject() || m.get("after").isObject()) ||
		(hasRow || m.has("op")) && m.within("op", "before", "after", "source", "transaction", "ts_ms", "ts_us", "ts_ns", "message", "updateDescription")
}

func (e *event) readEnvelope(m message) (err error) {
	if e.op = m.get("op").text; e.op == "" {
		return errors.New(`the event has no "op". For rows with an operation column of their own, use --op-column`)
	}
	e.source.sentAt = m.get("ts_ms").text
	if source := m.get("source"); source.isObject() {
		err = eachMember(source.text, e.source.set)
	}
	before, after := m.get("before"), m.get("after")
	if e.before, e.after = before.object(), after.object(); err != nil || before.form != jsonString && after.form != jsonString {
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

func (e *event) readFlat(m message, body string) error {
	for _, has := range m {
		_ = e.source.set(sourceMember(has.name), has.cell) // It never fails.
	}
	e.flat, e.op = true, cmp.Or(m.get(opMember).text, "u")
	switch deleted := m.get(deletedMember); {
	case deleted.text == "true":
		e.op = "d"
	case deleted.form > null && deleted.text != "false":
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
