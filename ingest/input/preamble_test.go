package input

import "testing"

func TestRowsAboveAHeaderAreNotSkipped(t *testing.T) {
	t.Parallel()
	const table, second = "id string not null, a string, b string", "id,a,b\n3,z,z\n"
	for name, c := range map[string]struct{ above, line string }{
		"narrower table":    {"id,a\n1,x\n2,y\n", "line 4:"},
		"set apart":         {"id,a\n1,x\n2,y\n\n", "line 5:"},
		"one row":           {"id,a\n1,x\n\n", "line 4:"},
		"only text":         {"id,a\np,x\n\n", "line 4:"},
		"empty values":      {"id,a\np,\n\n", "line 4:"},
		"padded":            {"id,a,\n1,x,\n,,\n", "line 4:"},
		"gap under header":  {"id,a\n\n1,x\n\n", "line 5:"},
		"under a title":     {"Orders\n\nid,a\n1,x\n\n", "line 6:"},
		"one column":        {"id\n1\n\n", "line 4:"},
		"other names":       {"n,s\n1,x\n\n", "line 4:"},
		"labels and counts": {"s,n\np,1\nq,2\nr,3\n\n", "line 6:"},
		"broken lines":      {"id,a\n1,\"x\ny\"\n\n", "line 5:"},
	} {
		t.Run(name, func(t *testing.T) {
			_ = load{table: table, want: &Want{Required: []int{1}}}.of(t, c.above+second).refuses(t, c.line, "rows of data above")
			_ = load{}.of(t, c.above+second).refuses(t, c.line)
		})
	}
	for name, above := range map[string]string{"sorted with its header": "1,x,x\n2,y,y\n", "as wide": "p,q,r\ns,t,u\n"} {
		t.Run(name, func(t *testing.T) {
			_ = load{table: table}.of(t, above+second).refuses(t, "line 3:", "rows of data above")
		})
	}
	t.Run("workbook", func(t *testing.T) {
		book := workbookOf(false, textRow("id", "a")+textRow("1", "x")+"<row/>"+textRow("id", "a", "b")+textRow("3", "z", "z"))
		_ = load{table: table}.of(t, book).refuses(t, "row 4:", "rows of data above")
		_ = load{}.of(t, book).refuses(t, "row 4:", "rows of data above")
	})
}
