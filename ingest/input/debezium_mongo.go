package input

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

// A document's key is _id, which Debezium calls id in a message's key.
const (
	documentKey = "_id"
	messageKey  = "id"
)

// plainDocument turns the Extended JSON in a MongoDB event into plain JSON.
func plainDocument(v cell) (string, error) {
	if v.form != jsonString {
		return "", nil
	}
	document := strings.TrimSpace(v.text)
	if strings.HasPrefix(document, "{") {
		if rest, err := scanParts(document, nil); err == nil && rest == "" {
			return plainValue(cell{document, nestedJSON}, 0).object(), nil
		}
	}
	return "", fmt.Errorf("%s is not a document in JSON", text.Quote(v.text))
}

// plainValue unwraps the BSON types that a column can hold. Others, such as a regular expression, stay objects.
func plainValue(v cell, depth int) cell {
	const mostLevels = 200 // MongoDB stores no deeper document.
	if v.form != nestedJSON || depth > mostLevels {
		return v
	}
	parts, _ := appendMembers(nil, v.text) // It has been checked.
	if len(parts) > 0 && len(parts) <= 2 && strings.HasPrefix(parts[0].name, "$") {
		if plain, known := unwrapBSON(parts); known {
			return plain
		}
	}
	made := []byte{v.text[0]}
	for i, part := range parts {
		if i > 0 {
			made = append(made, ',')
		}
		if v.isObject() {
			made = append(text.AppendJSONString(made, part.name), ':')
		}
		made = appendCell(made, plainValue(part.cell, depth+1))
	}
	return cell{string(append(made, v.text[len(v.text)-1])), nestedJSON}
}

func unwrapBSON(parts message) (_ cell, known bool) {
	switch v := parts[0].cell; {
	case parts[0].name == "$binary" && parts.within("$binary", "$type"):
		if v.isObject() {
			inner, _ := appendMembers(nil, v.text) // It has been checked.
			v = inner.get("base64")
		}
		return v, v.form == jsonString
	case len(parts) > 1:
	case parts.within("$oid", "$uuid", "$symbol"):
		return v, v.form == jsonString
	case parts.within("$numberInt", "$numberLong", "$numberDouble", "$numberDecimal"):
		if isJSONNumber(v.text) {
			return cell{v.text, literal}, true
		}
		return v, v.form == jsonString
	case parts.within("$date"):
		if inner, _ := appendMembers(nil, cmp.Or(v.object(), "{}")); inner.has("$numberLong") { // It has been checked.
			v = inner.get("$numberLong")
		}
		if ms, err := strconv.ParseInt(v.text, 10, 64); err == nil {
			spelled, err := clock{schema.TimestampTZ, "ms"}.spell(ms)
			return cell{cmp.Or(spelled, v.text), jsonString}, err == nil
		}
		return v, v.form == jsonString
	}
	return cell{}, false
}
