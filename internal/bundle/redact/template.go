package redact

import (
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
)

// hole is a gap in a known sentence. Its class must be safe for any text that fits its pattern, since a name can be
// made to look like the words around it.
type hole struct {
	pattern string
	class   class
}

const anything = `.*?`

func holeNamed(name string) hole {
	switch name {
	case "n":
		return hole{`-?\d+`, (*Redactor).number}
	case "id":
		return hole{`[0-9a-f]{1,16}`, own}
	case "source":
		return hole{anything, (*Redactor).knownSource}
	case "file":
		return hole{anything, fileName}
	case "failure":
		return hole{anything, (*Redactor).Failure}
	case "":
		return hole{anything, dropped}
	}
	return hole{`(?:` + name + `)`, own} // a choice of words, such as {key|keys}
}

func dropped(*Redactor, string) string { return withheld }

func (r *Redactor) number(digits string) string {
	if n, err := strconv.ParseInt(digits, 10, 64); err != nil || n >= implausible || n <= -implausible {
		return withheld
	}
	return digits
}

// template is a sentence with holes, as in "replay entry {n}: {failure}".
type template struct {
	// words has the fixed text around the holes, so it is one longer.
	words []string
	holes []string

	compile sync.Once
	shape   *regexp.Regexp
}

var holeMark = regexp.MustCompile(`\{([\w| -]*)\}`)

func parseTemplate(line string) *template {
	holes := xslices.Map(holeMark.FindAllStringSubmatch(line, -1), func(mark []string) string { return mark[1] })
	return &template{words: holeMark.Split(line, -1), holes: holes}
}

// fit returns what a sentence has in each hole.
func (t *template) fit(sentence string) (fillings []string, fits bool) {
	last := t.words[len(t.holes)]
	if !strings.HasPrefix(sentence, t.words[0]) || !strings.HasSuffix(sentence, last) {
		return nil, false
	}
	t.compile.Do(func() {
		pattern := `(?s)^`
		for i, name := range t.holes {
			pattern += regexp.QuoteMeta(t.words[i]) + "(" + holeNamed(name).pattern + ")"
		}
		t.shape = regexp.MustCompile(pattern + regexp.QuoteMeta(last) + `$`)
	})
	if found := t.shape.FindStringSubmatch(sentence); found != nil {
		return found[1:], true
	}
	return nil, false
}

// phrasebook is the sentences that some part of this program is known to write.
type phrasebook func() []*template

// newPhrasebook takes one template a line. A line that starts with # is a comment.
func newPhrasebook(lines string) phrasebook {
	return sync.OnceValue(func() (book []*template) {
		for line := range strings.Lines(lines) {
			line = strings.TrimSpace(line)
			if line != "" && line[0] != '#' {
				book = append(book, parseTemplate(line))
			}
		}
		return book
	})
}

// redact keeps the fixed words of a sentence that fits, and treats each hole by its class.
func (t *template) redact(r *Redactor, sentence string) (safe string, fits bool) {
	fillings, fits := t.fit(sentence)
	if !fits {
		return withheld, false
	}
	for i, name := range t.holes {
		safe += t.words[i]
		if fillings[i] != "" {
			safe += holeNamed(name).class(r, fillings[i])
		}
	}
	return safe + t.words[len(t.holes)], true
}

// match redacts a sentence by the first template that fits it.
func (book phrasebook) match(r *Redactor, sentence string) (safe string, known bool) {
	for _, t := range book() {
		safe, known = t.redact(r, sentence)
		if known {
			return safe, true
		}
	}
	return withheld, false
}
