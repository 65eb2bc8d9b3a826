package verdict

import (
	"encoding/json"

	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
)

// A bundle stores conclusions as sentences, so that any release can show what any other has concluded. They are written
// after the fields have been redacted. A sentence that is read back is kept whole in a field named Told, and is never
// taken apart.

// storedLoss is the JSON of a Loss. ExactKeys is set if any key is not UTF-8.
type storedLoss struct {
	Wording
	Keys      []string `json:"keys,omitempty"`
	ExactKeys [][]byte `json:"keys_base64,omitempty"`
}

// MarshalJSON writes the kind, the sentence and the keys.
func (l Loss) MarshalJSON() ([]byte, error) {
	return json.Marshal(storedLoss{Wording{l.Kind(), l.Text()}, l.Keys, jsonout.AllExact(l.Keys)})
}

// UnmarshalJSON makes a loss whose cause is Told.
func (l *Loss) UnmarshalJSON(data []byte) error {
	var stored storedLoss
	err := json.Unmarshal(data, &stored)
	*l = Loss{Cause: Told, Told: stored.Wording, Keys: stored.Keys}
	return err
}

type storedAssumption struct {
	Kind Premise `json:"kind"`
	Text string  `json:"text"`
}

// MarshalJSON writes the premise and the sentence.
func (a Assumption) MarshalJSON() ([]byte, error) {
	return json.Marshal(storedAssumption{a.Premise, a.String()})
}

// UnmarshalJSON keeps the premise and the sentence.
func (a *Assumption) UnmarshalJSON(data []byte) error {
	var stored storedAssumption
	err := json.Unmarshal(data, &stored)
	*a = Assumption{Premise: stored.Kind, Told: stored.Text}
	return err
}

// MarshalText writes the sentence.
func (c Conflict) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText keeps the sentence.
func (c *Conflict) UnmarshalText(text []byte) error {
	*c = Conflict{Told: string(text)}
	return nil
}

// MarshalText writes the sentence.
func (c Choice) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText keeps the sentence.
func (c *Choice) UnmarshalText(text []byte) error {
	*c = Choice{Told: string(text)}
	return nil
}

// MarshalText writes the sentence.
func (o Origin) MarshalText() ([]byte, error) { return []byte(o.String()), nil }

// UnmarshalText keeps the sentence.
func (o *Origin) UnmarshalText(text []byte) error {
	*o = Origin{Told: string(text)}
	return nil
}

// MarshalText writes the sentence.
func (n Note) MarshalText() ([]byte, error) { return []byte(n.String()), nil }

// UnmarshalText keeps the sentence.
func (n *Note) UnmarshalText(text []byte) error {
	*n = Note{Told: string(text)}
	return nil
}
