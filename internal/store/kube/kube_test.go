package kube

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"
)

// The tests of cmd/etcd-rescue hold decoding and decryption equal to a real API server's. These cover what one will not write.

// store wraps a message as the API server does, with more bytes after it.
func store(t testing.TB, apiVersion, kind string, message interface{ Marshal() ([]byte, error) }, more ...byte) []byte {
	t.Helper()
	raw, err := message.Marshal()
	wrapped, err2 := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: apiVersion, Kind: kind}, Raw: append(raw, more...)}).Marshal()
	if err != nil || err2 != nil {
		t.Fatal(err, err2)
	}
	return append([]byte(protobufMagic), wrapped...)
}

func secret() *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "login", Namespace: "shop", UID: "u1", Annotations: map[string]string{LastApplied: `{"stringData":{"password":"hunter2"}}`}},
		Data:       map[string][]byte{"password": []byte("hunter2")},
	}
}

var none *Keyring

func TestUnknownTypeGivesKindAndMetadata(t *testing.T) {
	for _, root := range roots {
		s := none.Show([]byte(root+"routes/shop/login"), store(t, "route.openshift.io/v1", "Route", secret()), 7, false)
		if s.Object.Text("kind") != "Route" || s.Object.Text("metadata", "uid") != "u1" || s.Object.Text("metadata", "resourceVersion") != "7" || !strings.Contains(s.Note, "only its metadata") {
			t.Errorf("under %s: %+v", root, s)
		}
	}
	if s := none.Show([]byte("/app/x"), []byte(`{"apiVersion":"v1","kind":"Pod"}`), 7, false); s.Object != nil {
		t.Errorf("a plain key was decoded: %+v", s)
	}
}

func TestFieldsOfANewerKubernetesAreNotDroppedSilently(t *testing.T) {
	key := []byte("/registry/secrets/shop/login")
	newer := protowire.AppendString(protowire.AppendTag(nil, 99, protowire.BytesType), "new")
	if note := none.Show(key, store(t, "v1", "Secret", secret(), newer...), 1, true).Note; !strings.Contains(note, "left out") {
		t.Errorf("the note is %q", note)
	}
	if note := none.Show(key, store(t, "v1", "Secret", secret()), 1, true).Note; note != "" {
		t.Errorf("the note is %q", note)
	}
}

func TestPlainSecretsAreHiddenEvenIfBroken(t *testing.T) {
	whole := store(t, "v1", "Secret", secret())
	for _, stored := range [][]byte{whole, whole[:len(whole)-6], whole[2:]} {
		s := none.Show([]byte("/kubernetes.io/secrets/shop/login"), stored, 1, false)
		text, err := s.Text()
		if err != nil || s.Value != nil || strings.Contains(text, "hunter2") || strings.Contains(text, base64.StdEncoding.EncodeToString([]byte("hunter2"))) {
			t.Errorf("%v: %q, with the value %q", err, text, s.Value)
		}
	}
}

func TestKMSIsUnreadableOffline(t *testing.T) {
	ring, err := ParseKeyring([]byte("{kind: EncryptionConfiguration, resources: [{providers: [{kms: {apiVersion: v2, name: vault, endpoint: 'unix:///none'}}]}]}"))
	if err != nil {
		t.Fatal(err)
	}
	for name, wantFinding := range map[string]bool{"vault": false, "other": true} {
		key, stored := []byte("/registry/secrets/a/b"), []byte("k8s:enc:kms:v2:"+name+":\x0a\x01x")
		for _, r := range []*Keyring{ring, none} {
			if note := r.Show(key, stored, 1, true).Note; !strings.Contains(note, "kms:v2:"+name) || !strings.Contains(note, "unreadable offline") {
				t.Errorf("the note is %q", note)
			}
		}
		audit := NewAudit(ring)
		if audit.Live(audit.Decode(key, stored)); (len(audit.Health().Locked) > 0) != wantFinding {
			t.Errorf("%s: %+v", name, audit.Health())
		}
	}
}

// About one wrong key in 256 leaves valid padding.
func TestWrongCBCKeyIsNeverTakenForRight(t *testing.T) {
	random, right := rand.NewChaCha8([32]byte{}), bytes.Repeat([]byte{1}, 32)
	plain := store(t, "v1", "Secret", secret())
	pad := aes.BlockSize - len(plain)%aes.BlockSize
	sealed := append(make([]byte, aes.BlockSize), append(plain, bytes.Repeat([]byte{byte(pad)}, pad)...)...)
	block, _ := aes.NewCipher(right)
	cipher.NewCBCEncrypter(block, sealed[:aes.BlockSize]).CryptBlocks(sealed[aes.BlockSize:], sealed[aes.BlockSize:])
	key, stored, ring := []byte("/registry/secrets/shop/login"), append([]byte("k8s:enc:aescbc:v1:k:"), sealed...), &Keyring{}
	for range 200_000 {
		wrong := make([]byte, 32)
		_, _ = random.Read(wrong)
		ring.Keys = append(ring.Keys, Key{"aescbc", "k", wrong})
	}
	_, err := ring.Open(key, stored)
	if locked, ok := errors.AsType[*Locked](err); !ok || locked.Why != WrongKey {
		t.Errorf("with wrong keys: %v", err)
	}
	ring.Keys = append(ring.Keys, Key{"aescbc", "k", right})
	if o, err := ring.Open(key, stored); err != nil || o.Name != "login" {
		t.Errorf("with the right key last: %v", err)
	}
}

func TestConfigErrorsNameTheCauseAndNoKey(t *testing.T) {
	const head = "kind: EncryptionConfiguration\nresources:\n- providers:\n  - "
	for config, want := range map[string]string{
		"":                                 "its kind is not",
		"kind: EncryptionConfiguration":    "no providers",
		"TOPSECRET":                        "not laid out",
		head + "aescbc: {keys: TOPSECRET}": "not laid out",
		head + "aescbc: {keys: [TOPSECRET": "not valid YAML",
		head + "rot13: {}":                 `"rot13" is none of`,
		head + "aesgcm: {}":                "has no keys",
		head + "aesgcm: {keys: [{name: k, secret: 'TOPSECRET!'}]}":                "not base64",
		head + "secretbox: {keys: [{name: k, secret: TOPSECRETTOPSECRETAAAA==}]}": "is 16 bytes long",
	} {
		if _, err := ParseKeyring([]byte(config)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "TOPSECRET") {
			t.Errorf("%q gives %v, want %q", config, err, want)
		}
	}
}

func TestNames(t *testing.T) {
	keys := map[string]string{
		"Deployment/a/b": "/kubernetes.io/deployments/a/b", "deployments.apps/c/b": "/registry/deployments/c/b", "svc/a/b": "/registry/services/specs/a/b",
		"endpoints/a/b": "/registry/services/endpoints/a/b", "node/b": "/registry/minions/b", "ingress/a/b": "/registry/ingress/a/b",
		"networkpolicy/a/b": "/registry/networkpolicies/a/b", "route/a/b": "/openshift.io/routes/a/b", "ns/b": "/registry/namespaces/b",
		"widget.example.com/a/b": "/registry/example.com/widgets/a/b", "widget.example.org/a/b": "/registry/example.org/widgets/a/b",
		"crd/w.example.com": "/registry/apiextensions.k8s.io/customresourcedefinitions/w.example.com",
	}
	for name, own := range keys {
		path, _ := ParseName(name)
		for _, key := range keys {
			if path.Names(key) != (key == own) {
				t.Errorf("%s names %s: %v", name, key, key != own)
			}
		}
	}
}

func TestYAMLKeepsEveryCharacter(t *testing.T) {
	want := Fields{"yes": "on", "number": "010"}
	for _, r := range []rune{0, 7, 0x1b, '\r', '\n', '\t', 0x7f, 0x85, 0x9b, 0xa0, 0x2028, 0xfeff, 0xffff, 0x1f600} {
		want[fmt.Sprint("r", r)] = "a" + string(r) + "b\nc"
	}
	data, err := want.YAML()
	var got Fields
	if err := errors.Join(err, yaml.Unmarshal(data, &got)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%v:\n got %q\nwant %q", err, got, want)
	}
}

func FuzzShow(f *testing.F) {
	for _, seed := range []string{string(store(f, "v1", "Secret", secret())), `{"apiVersion":"apiextensions.k8s.io/v1beta1","kind":"C"}`, cborMagic + "\xa1\x41a\x01", "k8s:enc:aesgcm:v1:k:", "k8s:enc:"} {
		f.Add([]byte(seed))
	}
	ring := &Keyring{Keys: []Key{{"aesgcm", "k", make([]byte, 16)}, {"aescbc", "k", make([]byte, 16)}, {"secretbox", "k", make([]byte, 32)}}}
	f.Fuzz(func(t *testing.T, stored []byte) {
		key := []byte("/registry/apiextensions.k8s.io/customresourcedefinitions/b")
		if s := ring.Show(key, stored, 1, true); !bytes.Equal(s.Value, stored) {
			t.Errorf("the stored bytes changed to %q", s.Value)
		} else {
			_, _ = s.Text() // an error is an answer; a panic is not
		}
		audit := NewAudit(ring)
		audit.Live(audit.Decode(key, stored))
		audit.Health()
	})
}
