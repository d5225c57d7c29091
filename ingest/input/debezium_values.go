package input

import (
	"cmp"
	"crypto/md5"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

// A decoder respells Debezium's values as a file would have them.
type decoder struct {
	settings *Debezium
	learned  map[string]string
	counts   *Adjusted
	// placeholders has the placeholder as each type writes it.
	placeholders []cell
	// inKey and stopsAtMicros are about the value at hand: its column, and its database.
	inKey, stopsAtMicros bool
}

var errNeedsType = errors.New("the column needs another type")

// The forms of a decimal.
const (
	asBase64 = "base64"
	asText   = "text"
)

func newDecoder(settings *Debezium, learned map[string]string) decoder {
	word := cmp.Or(settings.Placeholder, "__debezium_unavailable_value")
	encoded, numbers := base64.StdEncoding.EncodeToString([]byte(word)), make([]int8, len(word))
	for i := range numbers {
		numbers[i] = int8(word[i])
	}
	// Java's UUID.nameUUIDFromBytes.
	id := uuid.UUID(md5.Sum([]byte(word)))
	id[6], id[8] = id[6]&0x0f|0x30, id[8]&0x3f|0x80
	d := decoder{settings: settings, learned: learned, counts: new(Adjusted), placeholders: []cell{{word, jsonString}, {encoded, jsonString}}}
	for _, nested := range []any{[]string{word}, []string{encoded}, []string{id.String()}, numbers, map[string]string{word: word}} {
		compact, _ := json.Marshal(nested) // These types always marshal.
		d.placeholders = append(d.placeholders, cell{strings.ReplaceAll(string(compact), " ", ""), nestedJSON})
		if _, isHstore := nested.(map[string]string); isHstore {
			d.placeholders = append(d.placeholders, cell{string(compact), jsonString})
		}
	}
	return d
}

var wholeFloats = strings.NewReplacer(".0,", ",", ".0]", "]")

func (d *decoder) isPlaceholder(v cell) bool {
	if v.form == nestedJSON && len(v.text) < 16*len(d.placeholders[0].text) {
		// An array of floats has the bytes as 95.0 and so on.
		if v.text = strings.Join(strings.Fields(v.text), ""); !strings.Contains(v.text, `"`) {
			v.text = wholeFloats.Replace(v.text)
		}
	}
	return v.form >= jsonString && v.form != literal && slices.Contains(d.placeholders, v)
}

// lacksPlaceholder reports whether Debezium sends null for an unchanged large value of a type.
// It does for vectors, geometries, and arrays of all but a few types.
func lacksPlaceholder(declared *connectField, t schema.Type) bool {
	if declared != nil {
		if items := declared.Items; items != nil && (items.Type == "int16" || items.Name == variableDecimal || items.Name == "io.debezium.data.Enum") {
			return true
		}
		t = declared.columnType()
	}
	marked := []schema.Kind{schema.String, schema.Binary, schema.Int, schema.Long, schema.Date, schema.UUID}
	return t.Kind == schema.List && !slices.Contains(marked, t.Fields[0].Type.Kind) ||
		t.Kind == schema.Struct && (declared == nil || declared.Name != "io.debezium.data.geometry.Point")
}

func isTemporal(kind schema.Kind) bool {
	return kind == schema.Date || kind == schema.Time || kind == schema.Timestamp || kind == schema.TimestampTZ
}

func isNumeric(t schema.Type) bool {
	return t.Floating() || t.Kind == schema.Int || t.Kind == schema.Long || t.Kind == schema.Decimal
}

// value converts v for a column, or a part of one, of type t. declared is nil without a schema.
func (d *decoder) value(declared *connectField, t schema.Type, column string, v cell) (_ cell, err error) {
	switch {
	case v.form <= null:
		return v, nil
	case declared == nil:
		return d.undeclared(t, column, v)
	case declared.Name == fixedDecimal:
		return declared.decimal(t, v)
	case declared.Name == variableDecimal && v.form == nestedJSON:
		return variableDecimalOf(v)
	case v.form == nestedJSON:
		return d.parts(declared, t, column, v)
	case declared.Type == "bytes" && v.form == jsonString:
		return bytesOf(v.text)
	}
	if c, counts := connectClocks[declared.Name]; counts && v.form == literal {
		return d.counted(c, t, v.text)
	}
	return d.plain(t, v)
}

// plain takes a number or a string as it is. A word such as NA is never a null.
func (d *decoder) plain(t schema.Type, v cell) (cell, error) {
	switch {
	case v.form != jsonString || t.Kind == schema.String:
		return v, nil
	case t.Floating() && (v.text == "NaN" || strings.HasSuffix(v.text, "Infinity")):
		return v, nil
	case t.Kind == schema.Decimal && (strings.EqualFold(v.text, "NaN") || strings.HasSuffix(strings.ToLower(v.text), "infinity")):
		return v, fmt.Errorf("no decimal is %s, so %w", v.text, errNeedsType)
	case isNullWord(strings.TrimSpace(v.text)):
		return v, text.Malformed.Err(t, v.text)
	case isTemporal(t.Kind):
		return d.written(t, v.text)
	case t.Kind == schema.Boolean || isNumeric(t) && t.Kind != schema.Decimal && d.settings.Decimals != asText:
		return v, fmt.Errorf("%s is a string, and is not read as %s. If the connector sends numbers as text, pass --decimals text. If not, %w",
			text.Quote(v.text), text.Article(t), errNeedsType)
	}
	return v, nil
}

// undeclared goes by the column's type, and by what the value can only be.
func (d *decoder) undeclared(t schema.Type, column string, v cell) (cell, error) {
	switch {
	case v.form == nestedJSON && !t.Nested():
		if number, err := variableDecimalOf(v); err == nil {
			return number, nil
		}
	case v.form == nestedJSON:
		return d.parts(&connectField{}, t, column, v)
	case v.form == literal && t.Kind == schema.Date:
		return d.counted(clock{kind: schema.Date}, t, v.text)
	case v.form == literal && isTemporal(t.Kind):
		unit, err := d.unitOf(t.Kind, column, v.text)
		if err != nil {
			return v, err
		}
		return d.counted(clock{t.Kind, unit}, t, v.text)
	case v.form == jsonString && (t.Kind == schema.Binary || t.Kind == schema.Fixed):
		return bytesOf(v.text)
	case v.form == jsonString && t.Kind == schema.Decimal:
		if form, err := d.formOf(column, v.text); err != nil {
			return v, err
		} else if form == asBase64 {
			return decimalOf(v.text, t.Scale)
		}
	}
	return d.plain(t, v)
}

// formOf never settles on base64 by itself, since base64 does not say where the decimal point is.
func (d *decoder) formOf(column, s string) (string, error) {
	if form := cmp.Or(d.settings.Decimals, d.learned[column]); form != "" {
		return form, nil
	} else if _, err := base64.StdEncoding.DecodeString(s); err == nil && s != "" && s != "Infinity" {
		return "", unsettled{fmt.Errorf("%s may be base64, which does not say where the decimal point is, and the event has no schema. "+
			"Pass --decimals base64 if the column has the source's scale, or --decimals text if it is a number as written", text.Quote(s))}
	}
	if _, isNumber := text.ParseNumber(s); isNumber {
		d.learned[column] = asText
	}
	return asText, nil
}

// decimal converts a value of a field whose scale is fixed.
func (f *connectField) decimal(t schema.Type, v cell) (cell, error) {
	scale, err := f.scale()
	if v.form != jsonString {
		return v, nil
	} else if err == nil {
		v, err = decimalOf(v.text, scale)
	}
	if err == nil && t.Kind == schema.Decimal && scale != t.Scale {
		if _, err := text.Parse(t, v.text); err != nil {
			return v, fmt.Errorf("%w, so %w", err, errNeedsType)
		}
	}
	return v, err
}

func decodeBase64(s string) ([]byte, error) {
	raw, err := base64.StdEncoding.DecodeString(s)
	if err != nil {
		return nil, fmt.Errorf("%s is not base64", text.Quote(s))
	}
	return raw, nil
}

func bytesOf(s string) (cell, error) {
	raw, err := decodeBase64(s)
	return cell{hex.EncodeToString(raw), jsonString}, err
}

// decimalOf reads the base64 of a big-endian number in two's complement.
func decimalOf(s string, scale int) (cell, error) {
	// Postgres's own limits, which also bound the time that printing takes.
	const mostBytes, mostPlaces = 64 << 10, 16383
	raw, err := decodeBase64(s)
	if err != nil {
		return cell{}, err
	} else if len(raw) == 0 || len(raw) > mostBytes || scale > mostPlaces || scale < -mostPlaces {
		return cell{}, fmt.Errorf("%s with the scale %d is not a decimal", text.Quote(s), scale)
	}
	n, sign := new(big.Int).SetBytes(raw), ""
	if raw[0] >= 0x80 {
		n, sign = n.Sub(new(big.Int).Lsh(big.NewInt(1), uint(8*len(raw))), n), "-"
	}
	digits := n.String()
	if scale > 0 {
		digits = strings.Repeat("0", max(scale+1-len(digits), 0)) + digits
		digits = digits[:len(digits)-scale] + "." + digits[len(digits)-scale:]
	} else if n.Sign() != 0 {
		digits += strings.Repeat("0", -scale)
	}
	return cell{sign + digits, literal}, nil
}

func variableDecimalOf(v cell) (cell, error) {
	parts := map[string]string{}
	_ = eachMember(v.text, func(name string, part cell) error { // It has been checked.
		parts[name] = part.text
		return nil
	})
	scale, err := strconv.Atoi(parts["scale"])
	if err != nil || len(parts) != 2 {
		return v, fmt.Errorf("%s is not a decimal's scale and value", text.Quote(v.text))
	}
	return decimalOf(parts["value"], scale)
}

// parts converts each element or member of a nested value.
func (d *decoder) parts(declared *connectField, t schema.Type, column string, v cell) (cell, error) {
	if t.Kind == schema.Map && !v.isObject() {
		return d.pairs(declared, t, column, v)
	}
	made := []byte{v.text[0]}
	var members *conform.Matcher
	if t.Kind == schema.Struct && v.isObject() {
		members = conform.NewMatcher(t.Fields)
	}
	err := eachMember(v.text, func(name string, part cell) error {
		if len(made) > 1 {
			made = append(made, ',')
		}
		partType, path := stringType, column
		if v.isObject() {
			made = append(text.AppendJSONString(made, name), ':')
		}
		if t.Kind == schema.List || t.Kind == schema.Map {
			partType = t.Fields[len(t.Fields)-1].Type
		} else if members != nil {
			at := members.Index(name)
			if at < 0 {
				return fmt.Errorf("%s has no member %s, so %w", t, text.Quote(name), errNeedsType)
			}
			partType, path = t.Fields[at].Type, column+"."+name
		}
		part, err := d.value(cmp.Or(declared.Items, declared.Values, declared.member(name)), partType, path, part)
		made = appendCell(made, part)
		return err
	})
	return cell{string(append(made, v.text[len(v.text)-1])), nestedJSON}, err
}

// pairs converts a map whose keys are not strings, which Kafka Connect writes as an array of pairs.
func (d *decoder) pairs(declared *connectField, t schema.Type, column string, v cell) (cell, error) {
	made := []byte{'{'}
	err := eachMember(v.text, func(_ string, entry cell) error {
		var pair message
		if entry.form == nestedJSON && !entry.isObject() {
			pair, _ = appendMembers(nil, entry.text) // It has been checked.
		}
		if len(pair) != 2 || pair[0].form <= null {
			return fmt.Errorf("%s is not a map's key and value", text.Quote(entry.text))
		} else if len(made) > 1 {
			made = append(made, ',')
		}
		key, keyErr := d.value(declared.Keys, t.Fields[0].Type, column+".key", pair[0].cell)
		value, err := d.value(declared.Values, t.Fields[1].Type, column, pair[1].cell)
		made = appendCell(append(text.AppendJSONString(made, key.text), ':'), value)
		return cmp.Or(keyErr, err)
	})
	return cell{string(append(made, '}')), nestedJSON}, err
}
