package scenarios

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
)

const runbooks = "../docs/runbooks/"

// block is a runbook's sh block, under its nearest heading, with the sample of its output that follows it.
type block struct{ heading, script, sample string }

func readDoc(t testing.TB, path string) string {
	data, err := os.ReadFile(path)
	fixtures.Must(t, err)
	return string(data)
}

var pagePart = regexp.MustCompile("(?ms)^#+ ([^\n]*)$|^```(\\w*)\n(.*?)^```$")

func readRunbook(t testing.TB, name string) (headings []string, blocks []block) {
	for _, m := range pagePart.FindAllStringSubmatch(readDoc(t, runbooks+name), -1) {
		switch {
		case m[1] != "":
			headings = append(headings, m[1])
		case m[2] == "sh":
			blocks = append(blocks, block{heading: headings[len(headings)-1], script: m[3]})
		case m[2] == "text":
			blocks[len(blocks)-1].sample = m[3]
		}
	}
	return headings, blocks
}

func runbookNames(t testing.TB) (names []string) {
	paths, err := filepath.Glob(runbooks + "[a-z]*.md")
	fixtures.Must(t, err)
	for _, path := range paths {
		names = append(names, filepath.Base(path))
	}
	return names
}

func TestRunbooksShareOneShapeAndAreFoundByRealLogLines(t *testing.T) {
	index, parts := readDoc(t, runbooks+"README.md"), []string{"Symptom", "Safe check", "Fix", "What is lost", "Undo"}
	for _, name := range runbookNames(t) {
		headings, _ := readRunbook(t, name)
		got := slices.DeleteFunc(headings, func(h string) bool { return !slices.Contains(parts, h) })
		if !slices.Equal(got, parts) || !strings.Contains(index, "("+name+")") {
			t.Errorf("%s is not in the index, or has the parts %q", name, got)
		}
	}
	for _, row := range regexp.MustCompile("(?m)^\\| `(.*)` \\|").FindAllStringSubmatch(index, -1) {
		if !slices.ContainsFunc(diagnose.All(), func(r diagnose.Rule) bool {
			return slices.ContainsFunc(r.Logs, func(part string) bool { return strings.Contains(row[1], part) })
		}) {
			t.Errorf("no rule knows the log line %q", row[1])
		}
	}
}

var (
	docLink    = regexp.MustCompile(`\]\(([^)#]*)#?([^)]*)\)`)
	webAddress = regexp.MustCompile(`https?://[\w-]+(\.[\w-]+)*\.[a-z]{2,}\S*|go install \S+@`)
	notInSlug  = regexp.MustCompile(`[^a-z0-9 -]`)
)

// The project has no download address, so any address in the docs is a false claim.
func TestDocsLeadOnlyToWhatExists(t *testing.T) {
	pages, err := filepath.Glob("../docs/*.md")
	fixtures.Must(t, err)
	for _, name := range append(runbookNames(t), "README.md") {
		pages = append(pages, runbooks+name)
	}
	for _, page := range append(pages, "../README.md") {
		content := readDoc(t, page)
		if address := webAddress.FindString(content); address != "" {
			t.Errorf("%s names %s", page, address)
		}
		for _, link := range docLink.FindAllStringSubmatch(content, -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); err != nil || link[2] != "" && !slices.ContainsFunc(pagePart.FindAllStringSubmatch(readDoc(t, target), -1), func(m []string) bool {
				return strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-") == link[2]
			}) {
				t.Errorf("%s has a dead link, %s", page, link[0])
			}
		}
	}
}
