package released

import (
	"fmt"
	"testing"
)

func TestAPromiseGoesOnlyWithAnUpgradeStep(t *testing.T) {
	promised := []string{"option gc.grace", "tarn scan --at string", "tarn.DB.Close func() error"}
	shown := func(line string) bool { return nameIn(line) == "Shown" }
	for name, c := range map[string]struct {
		lines           []string
		changelog, want string
	}{
		"only what is shown is new": {
			append([]string{"tarn.Hidden int", "tarn.Shown int"}, promised...), "",
			"[option gc.grace tarn scan --at string tarn.DB.Close func() error tarn.Shown int] []",
		},
		"a flag goes with its step": {
			[]string{promised[0], promised[2]}, "### Upgrading\n- Use `--pin` for `--at`.\n",
			"[option gc.grace tarn.DB.Close func() error] []",
		},
		"prose, a longer name and an older release do not count": {
			promised[:1], "### Upgrading\n- Close it. Use `--attempts`.\n## Older\n### Upgrading\n- `Close`, `--at`\n",
			"[option gc.grace tarn scan --at string tarn.DB.Close func() error] [tarn scan --at string tarn.DB.Close func() error]",
		},
	} {
		if got := fmt.Sprint(update(promised, c.lines, shown, c.changelog)); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, c.want)
		}
	}
}
