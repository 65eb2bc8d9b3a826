package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
)

func TestFatalLine(t *testing.T) {
	const info = `{"level":"info","msg":"starting"}` + "\n"
	for _, c := range []struct{ name, log, want string }{
		{"none", info, ""},
		{"JSON", info + `{"level":"fatal","msg":"open failed","error":"bad page"}`, "open failed: bad page"},
		{"quotes in JSON", `{"level":"fatal","msg":"failed","error":"version \"3.7.0\""}`, `failed: version "3.7.0"`},
		{"wrapped by Docker", `{"log":"{\"level\":\"fatal\",\"msg\":\"no db\"}\n","stream":"stderr"}`, "no db"},
		{"the text of 3.3", "2020-01-01 10:00:00 C | etcdserver: no space\r\n", "2020-01-01 10:00:00 C | etcdserver: no space"},
		{"spread by jq", "{\n  \"level\": \"panic\",\n  \"msg\": \"no snapshot\"\n}\n", "no snapshot"},
		{"the first line of one death", `{"level":"panic","msg":"cause"}` + "\npanic: echo\n", "cause"},
		{
			"a removed member's listener", "permanently removed\n" + strings.Repeat(info, 20) + `{"level":"fatal","msg":"listener failed","error":"server is stopping"}`,
			"permanently removed",
		},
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

func readLog(t *testing.T, lines ...string) Log {
	t.Helper()
	log, err := ReadLog("etcd.log", strings.NewReader(strings.Join(lines, "")))
	if err != nil {
		t.Fatal(err)
	}
	return log
}

func logged(minute int, message string) string {
	return fmt.Sprintf(`{"level":"info","ts":"2026-03-01T14:%02d:00Z","msg":%s}`+"\n", minute, message)
}

func started(version string) string {
	return logged(0, `"starting an etcd server","etcd-version":"`+version+`","name":"m2","data-dir":"/var/lib/etcd"`)
}

var (
	elections  = strings.Repeat(logged(1, `"2 is starting a new election at term 2"`), 3)
	rejections = strings.Repeat(logged(1, `"rejected connection","error":"x509: certificate signed by unknown authority"`), 3)
	mismatches = strings.Repeat(logged(1, `"request cluster ID mismatch"`), 3)
)

func TestOnlySymptomsThatLastCount(t *testing.T) {
	for name, c := range map[string]struct{ log, want string }{
		"elections":                 {elections, "endless-elections false"},
		"one election":              {logged(1, `"2 is starting a new election at term 2"`), ""},
		"elections and a leader":    {elections + logged(1, `"raft.node: 2 elected leader 3 at term 3"`), ""},
		"those of an earlier run":   {elections + started("3.5.37"), ""},
		"x509":                      {rejections + logged(2, `"other"`), "rejected-certificates false"},
		"x509 long ago":             {rejections + logged(9, `"other"`), ""},
		"x509 that was mended":      {rejections + logged(1, `"peer became active"`), ""},
		"a mismatch":                {mismatches, "cluster-id-mismatch false"},
		"one that leaves no leader": {mismatches + elections, "cluster-id-mismatch true"},
	} {
		got := ""
		for _, seen := range readLog(t, c.log).Symptoms {
			got += fmt.Sprint(seen.Symptom, " ", seen.Leaderless)
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestLastStartSaysWhoWroteTheLog(t *testing.T) {
	const text = "I | etcdmain: etcd Version: 3.4.16\nI | embed: name = a\nI | embed: data dir = d\nI | etcdserver: restarting member be in cluster 7f at\n"
	zap := started("3.6.18") + logged(0, `"restarting local member","local-member-id":"2a"`)
	for log, want := range map[string]string{text + zap: "3.6.18 2a m2 /var/lib/etcd", zap + text: "3.4.16 be a d"} {
		if l := readLog(t, log); fmt.Sprint(l.Version, " ", l.Member, " ", l.Name, " ", l.DataDir) != want {
			t.Errorf("got %+v, want %s", l, want)
		}
	}
}

func TestLogGoesToTheMemberThatWroteIt(t *testing.T) {
	three := sources(dataDir(1, 3), dataDir(2, 3), dataDir(3, 3))
	version := etcd.Version{Minor: 6, Patch: 1}
	for name, c := range map[string]struct {
		members []*facts.Source
		log     Log
		want    int
	}{
		"by ID": {three, Log{Member: 3, Name: "m1"}, 2}, "by name": {three, Log{Name: "m2"}, 1}, "by folder": {three, Log{DataDir: "m1"}, 0},
		"nameless": {three, Log{}, -1}, "the only one": {sources(backup(), dataDir(1, 3)), Log{}, 1}, "another's": {lone(), Log{Member: 5}, -1},
	} {
		c.log.Version = version
		cases := Cases(&facts.Survey{Members: c.members}, Options{Logs: []Log{c.log}})
		if got := slices.IndexFunc(cases, func(c *Case) bool { return c.Boot.Version == version }); got != c.want {
			t.Errorf("%s: it went to source %d, want %d", name, got, c.want)
		}
	}
	if c := Cases(&facts.Survey{Members: lone()}, Options{Version: etcd.Latest(7), Logs: []Log{{Version: version}}}); c[0].Boot.Version != etcd.Latest(7) {
		t.Error("the log overrules --etcd-version")
	}
}

func TestWhatALogMakesOfSoundFiles(t *testing.T) {
	const died = `{"level":"fatal","msg":"discovery failed","error":"address already in use"}` + "\n"
	for name, c := range map[string]struct {
		log, found string
		outlook    Outlook
	}{
		"a death":                {died, "warning log-line", LogUnexplained},
		"another member's death": {logged(0, `"a","local-member-id":"77"`) + died, "warning log-line", LogUnexplained},
		"a death long past":      {died + logged(1, `"ready to serve client requests"`), "info log-line", StartsSound},
		"a rejected client":      {rejections, "warning tls-rejected", StartsWithWarning},
		"rejected peers":         {rejections + elections, "error tls-rejected", HeldBack},
		"a stranger that calls":  {mismatches, "warning cluster-id-mismatch", StartsWithWarning},
		"a stranger itself":      {mismatches + elections, "error cluster-id-mismatch", ShutOut},
	} {
		log := readLog(t, c.log)
		cases := Cases(&facts.Survey{Members: sources(dataDir(1, 3))}, Options{Logs: []Log{log}})
		all := TieLog(Run(cases), cases, log)
		if len(all) != 1 || string(all[0].Severity)+" "+all[0].ID != c.found || cases[0].Outlook(all) != c.outlook {
			t.Errorf("%s: got outlook %d and %+v", name, cases[0].Outlook(all), all)
		}
	}
}

// etcd 3.5 cuts a segment of garbage down to nothing, and then dies for want of its own ID.
func TestAnEmptiedLogExplainsItsFatalLine(t *testing.T) {
	member := dataDir(1, 3)
	member.WAL = nil
	log := readLog(t, "panic: cannot use none as id\n")
	cases := Cases(&facts.Survey{Members: sources(member)}, Options{Logs: []Log{log}})
	all := TieLog(Run(cases), cases, log)
	if len(all) != 1 || all[0].ID != "wal-missing" || !strings.Contains(fmt.Sprint(all[0].Evidence), log.Fatal) {
		t.Errorf("got %+v", all)
	}
}
