package diagnose

import (
	"strings"
	"testing"
)

func TestFatalLine(t *testing.T) {
	const info = `{"level":"info","msg":"starting"}` + "\n"
	for _, c := range []struct{ name, log, want string }{
		{"none", info, ""},
		{"JSON", info + `{"level":"fatal","msg":"open failed","error":"bad page"}`, "open failed: bad page"},
		{"the text of 3.3", "2020-01-01 10:00:00 C | etcdserver: no space\r\n", "2020-01-01 10:00:00 C | etcdserver: no space"},
		{"spread by jq", "{\n  \"level\": \"panic\",\n  \"msg\": \"no snapshot\"\n}\n", "no snapshot"},
		{"the first line of one death", `{"level":"panic","msg":"cause"}` + "\npanic: echo\n", "cause"},
		{"the last of two deaths", "panic: first\n" + strings.Repeat(info, 4) + "panic: second\n", "panic: second"},
	} {
		if got, err := ReadLog("", strings.NewReader(c.log)); err != nil || got.Fatal != c.want {
			t.Errorf("%s: got %q and %v, want %q", c.name, got.Fatal, err, c.want)
		}
	}
	if _, err := ReadLog("", strings.NewReader("")); err == nil || !strings.Contains(err.Error(), "2>&1") {
		t.Errorf("an empty log gives %v", err)
	}
}
