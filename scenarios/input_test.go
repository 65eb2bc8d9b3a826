package scenarios

import (
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// paste runs the last line that the tool printed, as an operator would.
func (c tool) paste(o outcome) {
	c.t.Helper()
	lines := strings.Split(strings.TrimSpace(o.stdout), "\n")
	cmd := exec.Command("bash", "-c", lines[len(lines)-1])
	cmd.Dir, cmd.Env = c.dir, append(os.Environ(), "ETCD_RESCUE_ROOT="+programDir, "PATH="+programDir+":"+os.Getenv("PATH"))
	if out, err := cmd.CombinedOutput(); err != nil {
		c.t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
}

func TestAdviceCanBePastedWhateverTheName(t *testing.T) {
	t.Parallel()
	s := newCrashScene(t)
	tool, original := in(t, s.root), fixtures.Copy(t, filepath.Join(s.root, "m1"))
	want := tool.ok("hashkv", "m1", "--replay").stdout
	for _, name := range []string{"it's $HOME [a]*", "two\nlines", "caf\xe9", "a#b=c", "日本"} {
		fixtures.CopyTo(t, original, filepath.Join(s.root, name))
		tool.paste(tool.expect(exitFound, "diagnose", name))
		same(t, "the hash of "+name, tool.ok("hashkv", name).stdout, want)
	}
	fixtures.CopyTo(t, original, filepath.Join(s.root, "-x"))
	tool.paste(tool.ok("repair", "--", "-x"))
	same(t, "the hash of -x", tool.ok("hashkv", "./-x").stdout, want)
	fixtures.CopyTo(t, original, filepath.Join(s.root, "-y"))
	tool.paste(tool.expect(exitFound, "diagnose", "--", "-y"))
	same(t, "the hash of -y", tool.ok("hashkv", "./-y").stdout, want)
	fixtures.Remove(t, fixtures.Segments(t, filepath.Join(s.root, "-y"))...)
	tool.paste(tool.ok("repair", "--", "-y"))
	tool.diagnose("", "./-y")

	before := fixtures.Tree(t, s.root)
	tool.expect(exitUsage, "restore", "new\xe9", "--from", "m1", "--save-plan", "plan.json").says("not UTF-8")
	same(t, "the files after a plan that could not be saved", fixtures.Tree(t, s.root), before)
}

func TestEveryReaderRefusesJunkQuickly(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "backups")
	runShell(t, r.Dir, `: > empty; echo '<!DOCTYPE html><title>403</title>' > page; mkdir folder`)
	fixtures.Must(t, syscall.Mkfifo(r.Path("pipe"), 0o600))
	junk := map[string]string{"empty": "empty", "page": "HTML", "pipe": "pipe", "folder": "folder", "good.db": "not a text file"}
	for command, differs := range map[string]map[string]string{
		"apply %s":                                  nil,
		"restore --cluster %s":                      {"empty": "lists no members"},
		"get good.db k --encryption-config %s":      nil,
		"restore new --from %s --apply":             {"page": "DOCTYPE", "good.db": ""},
		"snapshot restore %s --data-dir new":        {"page": "DOCTYPE", "good.db": ""},
		"diagnose good.db --log %s":                 {"page": "", "good.db": "", "pipe": "empty", "folder": "directory"},
		"export good.db --to %s":                    {"empty": "already exists", "page": "already exists", "good.db": "already exists"},
		"restore new --from good.db --save-plan %s": {"empty": "already exists", "page": "already exists", "good.db": "already exists"},
	} {
		for file, says := range junk {
			if other, ok := differs[file]; ok {
				says = other
			}
			if says == "" { // this command can use the file
				continue
			}
			tool := in(t, r.Dir)
			start := time.Now()
			o := tool.run(strings.Fields(fmt.Sprintf(command, file))...).says(says)
			if o.exit == exitOK || time.Since(start) > 20*time.Second {
				t.Errorf("want a quick refusal from %s", o)
			}
		}
	}
	for name, says := range map[string]string{
		"-":                      "standard input",
		"https://127.0.0.1:2379": "snapshot save",
		"root@cp1:/var/lib/etcd": "ssh://root@cp1/var/lib/etcd",
	} {
		in(t, r.Dir).expect(exitFailed, "diagnose", name).says(says)
	}
	in(t, r.Dir).expect(exitUsage, "export", "good.db", "--to", "-").says("standard output")
}

func TestLogAsPeopleSaveIt(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "stale-db")
	const log = `{"level":"info","msg":"x"}` + "\n" + `{"level":"panic","msg":"failed to recover v3 backend from snapshot","error":"why"}` + "\n"
	wide := "\xff\xfe"
	for _, unit := range utf16.Encode([]rune(strings.ReplaceAll(log, "\n", "\r\n"))) {
		wide += string([]byte{byte(unit), byte(unit >> 8)})
	}
	for name, content := range map[string]string{
		"plain": log, "wide": wide, "cr": strings.ReplaceAll(log, "\n", "\r"), "long": strings.Repeat("x", 5<<20) + "\n" + log,
		"jq": "{\n  \"error\": \"why\",\n  \"level\": \"panic\",\n  \"msg\": \"failed to recover v3 backend from snapshot\"\n}\n",
	} {
		fixtures.WriteFile(t, r.Path(name), content)
	}
	runShell(t, r.Dir, "gzip -c plain > rotated")
	for _, name := range []string{"plain", "wide", "cr", "long", "jq", "rotated"} {
		in(t, r.Dir).expect(exitFound, "diagnose", "m1", "--log", name).
			says("last fatal line of " + name + ": failed to recover v3 backend from snapshot: why")
	}
}

func TestKeysThatAreNotUTF8SurviveJSON(t *testing.T) {
	t.Parallel()
	const kept, gone = "/a\xff/kept\xfe", "/a\xff/gone\xfe"
	c := fixtures.NewCluster(t, fixtures.V37, 1, 51).Start()
	for _, key := range []string{kept, gone} {
		fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), key, "v", 0))
	}
	_, err := c.Client().Delete(t.Context(), gone)
	fixtures.Must(t, err)
	c.Stop()
	for args, key := range map[string]string{
		"get m1 /a --prefix": kept, "inspect keys m1": kept, "inspect wal m1": gone, "inspect space m1": "/a\xff/",
		"history m1 " + gone: gone, "deletions m1": gone, "undelete m1 --prefix /a --to out": gone,
		"diff m1 --from-revision 3": gone, "extract m1 --all --to live": kept,
	} {
		in(t, rootOf(c)).ok(strings.Fields(args+" -o json")...).says(`_base64":`, `"`+base64.StdEncoding.EncodeToString([]byte(key))+`"`)
	}
}

func TestControlCodesNeverReachTheTerminal(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V37, 1, 50).Start()
	fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), "/a/\x1b[2J/\u009b", "\x1b]0;title\a\r", 0))
	c.Stop()
	for _, args := range []string{"inspect wal m1", "inspect keys m1", "inspect space m1", "get m1 /a --prefix"} {
		if o := in(t, rootOf(c)).ok(strings.Fields(args)...).says(`\x1b[2J`); strings.ContainsAny(o.stdout, "\x1b\a\r\u009b") {
			t.Fatalf("control codes in %q", o)
		}
		if o := in(t, rootOf(c)).ok(strings.Fields(args + " -o json")...).says(`[2J`); strings.ContainsAny(o.stdout, "\x1b\a\r\u009b") {
			t.Fatalf("control codes in %q", o)
		}
	}
}
