package input

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"testing"
)

// workbookOf returns an .xlsx file. Its styles are general, date, date and time,
// time, five digits, and a number of days.
func workbookOf(from1904 bool, sheets ...string) string {
	var b bytes.Buffer
	archive := zip.NewWriter(&b)
	add := func(name, content string) { must(io.WriteString(must(archive.Create("xl/"+name)), content)) }
	entries, links := "", `<Relationship Id="s" Type="x/styles" Target="styles.xml"/><Relationship Id="t" Type="x/sharedStrings" Target="/xl/texts.xml"/>`
	for i, rows := range sheets {
		entries += fmt.Sprintf(`<sheet name="Sheet%d" r:id="w%[1]d"/>`, i+1)
		links += fmt.Sprintf(`<Relationship Id="w%d" Type="x/worksheet" Target="%[1]d.xml"/>`, i+1)
		add(fmt.Sprintf("%d.xml", i+1), "<worksheet><sheetData>"+rows+"</sheetData></worksheet>")
	}
	add("workbook.xml", fmt.Sprintf(`<workbook xmlns:r="r"><workbookPr date1904="%t"/><sheets>%s</sheets></workbook>`, from1904, entries))
	add("_rels/workbook.xml.rels", "<Relationships>"+links+"</Relationships>")
	add("texts.xml", `<sst><si><t>NA</t></si><si><r><t>Z</t></r><r><t>o_x00EB_</t></r><rPh><t>sound</t></rPh></si></sst>`)
	add("styles.xml", `<styleSheet><numFmts><numFmt numFmtId="164" formatCode="[$-409]d/m/yy\ h:mm"/><numFmt numFmtId="165" formatCode="00000"/>
		<numFmt numFmtId="166" formatCode="[Red]0 &quot;days&quot;"/></numFmts><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/><xf numFmtId="164"/>
		<xf numFmtId="21"/><xf numFmtId="165"/><xf numFmtId="166"/></cellXfs></styleSheet>`)
	must(0, archive.Close())
	return b.String()
}

func textRow(values ...string) string {
	row := "<row>"
	for _, v := range values {
		row += `<c t="inlineStr"><is><t>` + v + "</t></is></c>"
	}
	return row + "</row>"
}

var cleanSheet = textRow("id", "full_name", "price", "day", "paid") +
	`<row><c><v>1</v></c><c t="s"><v>1</v></c><c><f>A2+1233.5</f><v>1234.5</v></c><c s="1"><v>45355</v></c><c t="b"><v>1</v></c></row>` +
	`<row><c s="1"/></row>` + textRow("2", "NA", "-7,25", "25 Dec 2024", "FALSE") +
	`<row r="9"><c r="A9"><v>3</v></c><c r="B9" t="str"><v>x</v></c><c r="D9" t="e"><v>#N/A</v></c></row>`

func TestWorkbookGivesTheCleanTable(t *testing.T) {
	t.Parallel()
	for name, content := range map[string]string{
		"clean":          workbookOf(false, cleanSheet),
		"title":          workbookOf(false, textRow("Orders")+"<row/>"+cleanSheet),
		"sheet of notes": workbookOf(false, textRow("Read me first"), "", cleanSheet),
		"from 1904":      workbookOf(true, replace(cleanSheet, "45355", "43893")),
	} {
		t.Run(name, func(t *testing.T) {
			load{table: cleanTable}.of(t, content).gives(t, cleanRows)
			load{}.of(t, content).infers(t, cleanColumns, cleanRows)
		})
	}
}

func TestWorkbookNumbersMeanWhatTheyShow(t *testing.T) {
	t.Parallel()
	sheet := textRow("at", "t", "zip", "n", "rate") +
		`<row><c s="2"><v>45355.545138888891</v></c><c s="3"><v>0.5</v></c><c s="4"><v>501</v></c><c s="5"><v>3</v></c><c><v>7.0000000000000007E-2</v></c></row>`
	load{}.of(t, workbookOf(false, sheet)).infers(t, "at timestamp, t time, zip string, n long, rate double", `"2024-03-04T13:05:00" "12:00:00" "00501" 3 0.07`)
}

func TestWorkbookRefusals(t *testing.T) {
	t.Parallel()
	for message, sheets := range map[string][]string{
		`row 9, column "day": "#REF!" is not a date`: {replace(cleanSheet, "#N/A", "#REF!")},
		"row 2: the formula":                         {replace(cleanSheet, "<v>1234.5</v>", "")},
		`row 9: "#N/A" is in a column that has no`:   {replace(cleanSheet, "D9", "AA9")},
		`"Sheet1" and "Sheet2" could each be`:        {cleanSheet, cleanSheet},
		"no header":                                  {""},
	} {
		t.Run(message, func(t *testing.T) {
			_ = load{table: cleanTable}.of(t, workbookOf(false, sheets...)).refuses(t, message)
		})
	}
}
