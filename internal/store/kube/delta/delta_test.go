package delta

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// image has one key, or none for an empty value.
func image(t *testing.T, key, value string) *mvcc.Image {
	im := mvcc.Empty(mvcc.NewPool(scratch.Dir(t.TempDir())))
	if value != "" {
		row, err := im.Pool.Put(mvcc.Row{Main: 2, Create: 2, Version: 1}, []byte(key), []byte(value))
		if err != nil {
			t.Fatal(err)
		}
		im.Rows = append(im.Rows, row)
	}
	return im
}

func compare(t *testing.T, key, old, now string, opts Options) *Result {
	t.Helper()
	r, err := Compare(t.Context(), image(t, key, old), image(t, key, now), opts)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func object(kind, meta, rest string) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":%q,"metadata":{"name":"a"%s}%s}`, kind, meta, rest)
}

func TestFields(t *testing.T) {
	for _, c := range []struct{ name, old, now, want string }{
		{"an insertion by name", `{"env":[{"name":"B"},{"name":"C"}]}`, `{"env":[{"name":"A"},{"name":"B"},{"name":"C"}]}`, `+ env[name=A]: {"name":"A"}`},
		{"an insertion by position", `{"args":["b","c"]}`, `{"args":["a","b","c"]}`, `+ args[0]: "a"`},
		{"a new order", `{"c":[{"name":"a"},{"name":"b"}]}`, `{"c":[{"name":"b"},{"name":"a"}]}`, `~ c[order]: ["a","b"] -> ["b","a"]`},
		{"one name twice", `{"c":[{"name":"a","n":1},{"name":"a","n":2}]}`, `{"c":[{"name":"a","n":3},{"name":"a","n":2}]}`, `~ c[0].n: 1 -> 3`},
		{"ports by number", `{"ports":[{"port":80,"name":"a"}]}`, `{"ports":[{"port":80,"name":"b"}]}`, `~ ports[port=80].name: "a" -> "b"`},
		{"a name with dots", `{}`, `{"labels":{"a.b/c":"<"}}`, `+ labels["a.b/c"]: "<"`},
		{"null is not absent", `{"a":null,"b":{}}`, `{"c":[]}`, "- a: null\n- b: {}\n+ c: []"},
		{"another type", `{"a":{"b":1}}`, `{"a":[1]}`, `~ a: {"b":1} -> [1]`},
		{"large numbers", `{"n":9007199254740993}`, `{"n":9007199254740992}`, `~ n: 9007199254740993 -> 9007199254740992`},
		{"only the layout", `{"a":1}`, `{"a": 1}`, `~ value: "{\"a\":1}" -> "{\"a\": 1}"`},
		{"text by line", "a\nb\nc", "a\nB\nc", "~ value:\n    - b\n    + B"},
		{"bytes", "\x00", "\xff\x00", `~ value: "(1 B that are not text)" -> "(2 B that are not text)"`},
		{
			"a long value", strings.Repeat("x", 200) + "1", strings.Repeat("x", 200) + "2",
			`~ value: ...xxxxxxxxxxxxxxxxxxxx1" -> ...xxxxxxxxxxxxxxxxxxxx2"`,
		},
	} {
		lines := xslices.Map(compare(t, "/plain", c.old, c.now, Options{}).Changes[0].Details, func(f Field) string {
			return strings.Join(Lines(f, true), "\n")
		})
		if got := strings.Join(lines, "\n"); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.name, got, c.want)
		}
	}
}

func TestOnlyHeartbeatsAreFolded(t *testing.T) {
	const folded = "folded"
	lease := func(holder, renewed string) string {
		return object("Lease", "", fmt.Sprintf(`,"spec":{"holderIdentity":%q,"renewTime":%q}`, holder, renewed))
	}
	node := func(status, seen string) string {
		return object("Node", "", fmt.Sprintf(`,"status":{"conditions":[{"type":"Ready","status":%q,"lastHeartbeatTime":%q}]}`, status, seen))
	}
	lock := func(holder, renewed string) string {
		record := fmt.Sprintf(`{"holderIdentity":%q,"renewTime":%q}`, holder, renewed)
		return object("ConfigMap", fmt.Sprintf(`,"annotations":{"control-plane.alpha.kubernetes.io/leader":%q}`, record), "")
	}
	for _, c := range []struct{ key, old, now, want string }{
		{"/registry/leases/n/a", lease("x", "1"), lease("x", "2"), folded},
		{"/registry/leases/n/a", lease("x", "1"), lease("y", "2"), "changed [spec.holderIdentity]"},
		{"/registry/leases/n/a", lease("x", "1"), "", "removed []"},
		{"/registry/example.com/leases/n/a", lease("x", "1"), lease("x", "2"), "changed [spec.renewTime]"},
		{"/registry/minions/a", node("True", "1"), node("True", "2"), folded},
		{"/registry/minions/a", node("True", "1"), node("False", "2"), "changed [status.conditions[type=Ready].status]"},
		{"/registry/configmaps/n/a", lock("x", "1"), lock("x", "2"), folded},
		{"/registry/configmaps/n/a", lock("x", "1"), lock("y", "2"), "changed [" + leaderRecord + "]"},
		{"/registry/configmaps/n/a", object("ConfigMap", "", ""), object("ConfigMap", `,"managedFields":[{"manager":"m"}]`, ""), folded},
		{"/registry/masterleases/10.0.0.1", object("Endpoints", `,"generation":1`, ""), object("Endpoints", `,"generation":2`, ""), folded},
		{"/registry/events/n/a", "", object("Event", "", ""), folded},
		{"compact_rev_key", "1", "2", folded},
		{"/plain", `{"metadata":{"generation":1}}`, `{"metadata":{"generation":2}}`, "changed [metadata.generation]"},
	} {
		r, got := compare(t, c.key, c.old, c.now, Options{}), folded
		if r.Heartbeats != 1 || len(r.Changes)+len(r.Summary) > 0 {
			got = fmt.Sprint(r.Changes[0].Change, " ", r.Changes[0].Fields)
		}
		all := compare(t, c.key, c.old, c.now, Options{Heartbeats: true})
		if got != c.want || all.Changes[0].Heartbeat != (c.want == folded) {
			t.Errorf("%s, from %s to %s: got %s and %+v, want %s", c.key, c.old, c.now, got, all.Changes, c.want)
		}
	}
}

const secretKey = "/registry/secrets/n/a"

func TestSecretsAreHiddenUnlessAskedFor(t *testing.T) {
	full := object("Secret", `,"annotations":{"`+kube.LastApplied+`":"canary"}`, `,"data":{"password":"canary"}`)
	for _, sides := range [][2]string{{object("Secret", "", ""), full}, {full, strings.ReplaceAll(full, "canary", "other")}, {"canary", "other"}} {
		for _, secrets := range []bool{false, true} {
			r := compare(t, secretKey, sides[0], sides[1], Options{Secrets: secrets, Heartbeats: true})
			if data, _ := json.Marshal(r); strings.Contains(string(data), "canary") != secrets || len(r.Changes[0].Fields) == 0 {
				t.Errorf("with secrets %v: %s", secrets, data)
			}
		}
	}
}

func TestEncryptedValuesAreComparedInTheClear(t *testing.T) {
	ring := &kube.Keyring{Keys: []kube.Key{
		{Provider: "aesgcm", Name: "one", Secret: []byte("0123456789abcdef")}, {Provider: "aesgcm", Name: "two", Secret: []byte("fedcba9876543210")},
	}}
	seal := func(key kube.Key, plain string) string {
		block, _ := aes.NewCipher(key.Secret)
		gcm, _ := cipher.NewGCM(block)
		nonce := make([]byte, gcm.NonceSize())
		return "k8s:enc:aesgcm:v1:" + key.Name + ":" + string(gcm.Seal(nonce, nonce, []byte(plain), []byte(secretKey)))
	}
	plain := object("Secret", "", `,"data":{"a":"b"}`)
	one, two := seal(ring.Keys[0], plain), seal(ring.Keys[1], plain)
	for _, old := range []string{plain, one} {
		if r := compare(t, secretKey, old, two, Options{Ring: ring}); len(r.Changes)+r.Heartbeats > 0 {
			t.Errorf("encrypting it again gives %+v", r)
		}
	}
	if r := compare(t, secretKey, one, two, Options{}); !strings.Contains(r.Changes[0].Unreadable, "cannot be decrypted") || r.Changes[0].Kind != "Secret" {
		t.Errorf("without the keys: %+v", r)
	}
}

func TestChangeInATypeThatIsNotKnownIsNotHidden(t *testing.T) {
	field := func(number protowire.Number, data string) string {
		return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), data))
	}
	route := func(spec string) string {
		return "k8s\x00" + field(1, field(1, "route.openshift.io/v1")+field(2, "Route")) + field(2, field(1, field(1, "a"))+field(2, spec))
	}
	r := compare(t, "/openshift.io/routes/n/a", route("one"), route("two"), Options{})
	if len(r.Changes) != 1 || r.Changes[0].Unreadable == "" || r.Changes[0].Kind != "Route" {
		t.Errorf("got %+v", r)
	}
}
