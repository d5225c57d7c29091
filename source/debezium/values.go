package debezium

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
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/cell"
	"github.com/tarn-db/tarn/source/jsonrow"
)

// A converter rewrites Debezium's encodings, such as base64 and counts of days, as the text that package convert reads.
type converter struct {
	opt     *Options
	learned map[string]string
	counts  *Adjusted
	// placeholders has the placeholder as each type writes it.
	placeholders []cell.Cell
	// inKey and stopsAtMicros are about the value at hand: its column, and its database.
	inKey, stopsAtMicros bool
}

var errNeedsType = errors.New("the column needs another type")

// The forms of a decimal.
const (
	asBase64 = "base64"
	asText   = "text"
)

func newConverter(opt *Options, learned map[string]string) converter {
	word := cmp.Or(opt.Placeholder, "__debezium_unavailable_value")
	encoded, numbers := base64.StdEncoding.EncodeToString([]byte(word)), make([]int8, len(word))
	for i := range numbers {
		numbers[i] = int8(word[i])
	}
	// Java's UUID.nameUUIDFromBytes.
	id := uuid.UUID(md5.Sum([]byte(word)))
	id[6], id[8] = id[6]&0x0f|0x30, id[8]&0x3f|0x80
	d := converter{opt: opt, learned: learned, counts: new(Adjusted), placeholders: []cell.Cell{cell.JSONString.Of(word), cell.JSONString.Of(encoded)}}
	for _, nested := range []any{[]string{word}, []string{encoded}, []string{id.String()}, numbers, map[string]string{word: word}} {
		compact, _ := json.Marshal(nested) // These types always marshal.
		d.placeholders = append(d.placeholders, cell.Nested.Of(strings.ReplaceAll(string(compact), " ", "")))
		if _, isHstore := nested.(map[string]string); isHstore {
			d.placeholders = append(d.placeholders, cell.JSONString.Of(string(compact)))
		}
	}
	return d
}

var wholeFloats = strings.NewReplacer(".0,", ",", ".0]", "]")

func (d *converter) isPlaceholder(v cell.Cell) bool {
	if v.Form == cell.Nested && len(v.Text) < 16*len(d.placeholders[0].Text) {
		// An array of floats has the bytes as 95.0 and so on.
		if v.Text = strings.Join(strings.Fields(v.Text), ""); !strings.Contains(v.Text, `"`) {
			v.Text = wholeFloats.Replace(v.Text)
		}
	}
	return v.Form >= cell.JSONString && v.Form != cell.Literal && slices.Contains(d.placeholders, v)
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

// value converts v for a column, or a part of one, of type t. declared is nil without a schema.
func (d *converter) value(declared *connectField, t schema.Type, column string, v cell.Cell) (_ cell.Cell, err error) {
	switch {
	case v.IsNull():
		return v, nil
	case declared == nil:
		return d.undeclared(t, column, v)
	case declared.Name == fixedDecimal:
		return declared.decimal(t, v)
	case declared.Name == variableDecimal && v.Form == cell.Nested:
		return variableDecimalOf(v)
	case v.Form == cell.Nested:
		return d.parts(declared, t, column, v)
	case declared.Type == "bytes" && v.Form == cell.JSONString:
		return bytesOf(v.Text)
	}
	if c, counts := connectTimeCounts[declared.Name]; counts && v.Form == cell.Literal {
		return d.counted(c, t, v.Text)
	}
	return d.plain(t, v)
}

// plain takes a number or a string as it is. A word such as NA is never a null.
func (d *converter) plain(t schema.Type, v cell.Cell) (cell.Cell, error) {
	switch {
	case v.Form != cell.JSONString || t.Kind == schema.String:
		return v, nil
	case t.Floating() && (v.Text == "NaN" || strings.HasSuffix(v.Text, "Infinity")):
		return v, nil
	case t.Kind == schema.Decimal && (strings.EqualFold(v.Text, "NaN") || strings.HasSuffix(strings.ToLower(v.Text), "infinity")):
		return v, fmt.Errorf("no decimal is %s, so %w", v.Text, errNeedsType)
	case cell.IsNullWord(strings.TrimSpace(v.Text)):
		return v, text.Malformed.Err(t, v.Text)
	case isTemporal(t.Kind):
		return d.written(t, v.Text)
	case t.Kind == schema.Boolean || t.Numeric() && t.Kind != schema.Decimal && d.opt.Decimals != asText:
		return v, fmt.Errorf("%s is a string, and is not read as %s. If the connector sends numbers as text, pass --decimals text. If not, %w",
			text.Quote(v.Text), text.Article(t), errNeedsType)
	}
	return v, nil
}

// undeclared goes by the column's type, and by what the value can only be.
func (d *converter) undeclared(t schema.Type, column string, v cell.Cell) (cell.Cell, error) {
	switch {
	case v.Form == cell.Nested && !t.Nested():
		if number, err := variableDecimalOf(v); err == nil {
			return number, nil
		}
	case v.Form == cell.Nested:
		return d.parts(&connectField{}, t, column, v)
	case v.Form == cell.Literal && t.Kind == schema.Date:
		return d.counted(timeCount{kind: schema.Date}, t, v.Text)
	case v.Form == cell.Literal && isTemporal(t.Kind):
		unit, err := d.unitOf(t.Kind, column, v.Text)
		if err != nil {
			return v, err
		}
		return d.counted(timeCount{t.Kind, unit}, t, v.Text)
	case v.Form == cell.JSONString && (t.Kind == schema.Binary || t.Kind == schema.Fixed):
		return bytesOf(v.Text)
	case v.Form == cell.JSONString && t.Kind == schema.Decimal:
		if form, err := d.formOf(column, v.Text); err != nil {
			return v, err
		} else if form == asBase64 {
			return decimalOf(v.Text, t.Scale)
		}
	}
	return d.plain(t, v)
}

// formOf never settles on base64 by itself, since base64 does not say where the decimal point is.
func (d *converter) formOf(column, s string) (string, error) {
	if form := cmp.Or(d.opt.Decimals, d.learned[column]); form != "" {
		return form, nil
	} else if _, err := base64.StdEncoding.DecodeString(s); err == nil && s != "" && s != "Infinity" {
		return "", source.NeedsChoice(fmt.Errorf("%s may be base64, which does not say where the decimal point is, and the event has no schema. "+
			"Pass --decimals base64 if the column has the source's scale, or --decimals text if it is a number as written", text.Quote(s)))
	}
	if _, isNumber := text.ParseNumber(s); isNumber {
		d.learned[column] = asText
	}
	return asText, nil
}

// decimal converts a value of a field whose scale is fixed.
func (f *connectField) decimal(t schema.Type, v cell.Cell) (cell.Cell, error) {
	scale, err := f.scale()
	if v.Form != cell.JSONString {
		return v, nil
	} else if err == nil {
		v, err = decimalOf(v.Text, scale)
	}
	if err == nil && t.Kind == schema.Decimal && scale != t.Scale {
		if _, err := text.Parse(t, v.Text); err != nil {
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

func bytesOf(s string) (cell.Cell, error) {
	raw, err := decodeBase64(s)
	return cell.JSONString.Of(hex.EncodeToString(raw)), err
}

// decimalOf reads the base64 of a big-endian number in two's complement.
func decimalOf(s string, scale int) (cell.Cell, error) {
	// Postgres's own limits, which also bound the time that printing takes.
	const maxBytes, maxScale = 64 << 10, 16383
	raw, err := decodeBase64(s)
	if err != nil {
		return cell.Cell{}, err
	} else if len(raw) == 0 || len(raw) > maxBytes || scale > maxScale || scale < -maxScale {
		return cell.Cell{}, fmt.Errorf("%s with the scale %d is not a decimal", text.Quote(s), scale)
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
	return cell.Literal.Of(sign + digits), nil
}

func variableDecimalOf(v cell.Cell) (cell.Cell, error) {
	parts := membersOf(v.Text)
	scale, err := strconv.Atoi(parts.get("scale").Text)
	if err != nil || len(parts) != 2 {
		return v, fmt.Errorf("%s is not a decimal's scale and value", text.Quote(v.Text))
	}
	return decimalOf(parts.get("value").Text, scale)
}

// parts converts each element or member of a nested value.
func (d *converter) parts(declared *connectField, t schema.Type, column string, v cell.Cell) (cell.Cell, error) {
	if t.Kind == schema.Map && !v.IsObject() {
		return d.pairs(declared, t, column, v)
	}
	made := []byte{v.Text[0]}
	var members *conform.Matcher
	if t.Kind == schema.Struct && v.IsObject() {
		members = conform.NewMatcher(t.Fields)
	}
	err := eachMember(v.Text, func(name string, part cell.Cell) error {
		partType, path := stringType, column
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
		made = jsonrow.AppendPart(made, name, part)
		return err
	})
	return cell.Nested.Of(string(append(made, v.Text[len(v.Text)-1]))), err
}

// pairs converts a map whose keys are not strings, which Kafka Connect writes as an array of pairs.
func (d *converter) pairs(declared *connectField, t schema.Type, column string, v cell.Cell) (cell.Cell, error) {
	made := []byte{'{'}
	err := eachMember(v.Text, func(_ string, entry cell.Cell) error {
		var pair message
		if entry.Form == cell.Nested && !entry.IsObject() {
			pair = membersOf(entry.Text)
		}
		if len(pair) != 2 || pair[0].IsNull() {
			return fmt.Errorf("%s is not a map's key and value", text.Quote(entry.Text))
		}
		key, keyErr := d.value(declared.Keys, t.Fields[0].Type, column+".key", pair[0].Cell)
		value, err := d.value(declared.Values, t.Fields[1].Type, column, pair[1].Cell)
		made = jsonrow.AppendPart(made, key.Text, value)
		return cmp.Or(keyErr, err)
	})
	return cell.Nested.Of(string(append(made, '}'))), err
}
