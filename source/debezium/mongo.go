package debezium

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source/cell"
	"github.com/tarn-db/tarn/source/jsonrow"
)

// A document's key is _id, which Debezium calls id in a message's key.
const (
	documentKey = "_id"
	messageKey  = "id"
)

// plainDocument turns the Extended JSON in a MongoDB event into plain JSON.
func plainDocument(v cell.Cell) (string, error) {
	if v.Form != cell.JSONString {
		return "", nil
	}
	document := strings.TrimSpace(v.Text)
	if strings.HasPrefix(document, "{") {
		if rest, err := jsonrow.Scan(document, func(string, cell.Cell) error { return nil }); err == nil && rest == "" {
			return objectText(plainValue(cell.Nested.Of(document), 0)), nil
		}
	}
	return "", fmt.Errorf("%s is not a document in JSON", text.Quote(v.Text))
}

// plainValue unwraps the BSON types that a column can hold. Others, such as a regular expression, stay objects.
func plainValue(v cell.Cell, depth int) cell.Cell {
	const maxLevels = 200 // MongoDB stores no deeper document.
	if v.Form != cell.Nested || depth > maxLevels {
		return v
	}
	parts := membersOf(v.Text)
	if len(parts) > 0 && len(parts) <= 2 && strings.HasPrefix(parts[0].name, "$") {
		if plain, known := unwrapBSON(parts); known {
			return plain
		}
	}
	made := []byte{v.Text[0]}
	for _, part := range parts {
		made = jsonrow.AppendPart(made, part.name, plainValue(part.Cell, depth+1))
	}
	return cell.Nested.Of(string(append(made, v.Text[len(v.Text)-1])))
}

func unwrapBSON(parts message) (_ cell.Cell, known bool) {
	switch v := parts[0].Cell; {
	case parts[0].name == "$binary" && parts.within("$binary", "$type"):
		if v.IsObject() {
			v = membersOf(v.Text).get("base64")
		}
		return v, v.Form == cell.JSONString
	case len(parts) > 1:
	case parts.within("$oid", "$uuid", "$symbol"):
		return v, v.Form == cell.JSONString
	case parts.within("$numberInt", "$numberLong", "$numberDouble", "$numberDecimal"):
		if jsonrow.IsNumber(v.Text) {
			return cell.Literal.Of(v.Text), true
		}
		return v, v.Form == cell.JSONString
	case parts.within("$date"):
		if inner := membersOf(cmp.Or(objectText(v), "{}")); inner.has("$numberLong") {
			v = inner.get("$numberLong")
		}
		if ms, err := strconv.ParseInt(v.Text, 10, 64); err == nil {
			formatted, err := timeCount{schema.TimestampTZ, "ms"}.format(ms)
			return cell.JSONString.Of(cmp.Or(formatted, v.Text)), err == nil
		}
		return v, v.Form == cell.JSONString
	}
	return cell.Cell{}, false
}
