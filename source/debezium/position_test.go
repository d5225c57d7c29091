package debezium

import "testing"

func TestParseSequence(t *testing.T) {
	t.Parallel()
	for s, want := range map[string]string{
		``: " ", `null`: " ", `[]`: " ", `["1","2"]`: "1 2", ` [1, 2] `: "1 2", `[null,"2"]`: " 2", `["1"]`: "1 ", `[1,2,"x"]`: "1 2",
		`["a","2"]`: "bad", `["","2"]`: "bad", `[1,2`: "bad", `[1,2]3`: "bad", `{"a":1}`: "bad", `7`: "bad", `[[1],2]`: "bad", `[NaN,2]`: "bad",
	} {
		commit, own, ok := parseSequence(s)
		if ok != (want != "bad") || ok && commit+" "+own != want {
			t.Errorf("%s gives %q, %q and %v, want %q", s, commit, own, ok, want)
		}
	}
}
