package bucket

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
)

// setUp gives the test a home with the two shared files, and no AWS_* variables but these.
func setUp(t *testing.T, credentials, config string, variables ...string) {
	home := t.TempDir()
	fixtures.WriteFile(t, home+"/.aws/credentials", credentials)
	fixtures.WriteFile(t, home+"/.aws/config", config)
	env := append(fixtures.NoAWSSettings(), "HOME="+home, "AWS_SHARED_CREDENTIALS_FILE=", "AWS_CONFIG_FILE=")
	for _, entry := range append(env, variables...) {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
}

const (
	twoProfiles = "\ufeff[default]\r\naws_access_key_id = ID\r\naws_secret_access_key = s#e;c/r+et= # a remark\r\n\r\n" +
		"[ops.eu]\r\nAWS_ACCESS_KEY_ID=OPS\r\naws_secret_access_key=SECRET\r\naws_session_token=TOKEN\r\n[ops]\r\nregion = elsewhere\r\n"
	theirConfig = "[default]\nregion = us-west-2\n[profile  ops.eu]\nservices = own\ns3 =\n  addressing_style = path\n" +
		"[services own]\ns3 =\n  endpoint_url = https://own.test\n" +
		"[profile inline]\naws_access_key_id = IN\naws_secret_access_key = LINE\nendpoint_url = http://inline.test\n" +
		"[profile role]\nrole_arn = arn\ncredential_source = Ec2InstanceMetadata\n[profile program]\ncredential_process = false\n"
)

func TestSettingsFromTheEnvironment(t *testing.T) {
	inVariables := []string{"AWS_ACCESS_KEY_ID=A", "AWS_SECRET_ACCESS_KEY=B\n"}
	for name, c := range map[string]struct {
		variables   []string
		given, want Settings
	}{
		"the default profile": {want: Settings{Region: "us-west-2", Keys: Keys{"ID", "s#e;c/r+et=", "", "the AWS profile default"}}},
		"a profile with a service": {
			variables: []string{"AWS_PROFILE=ops.eu"},
			want:      Settings{Endpoint: "https://own.test", Addressing: InPath, Keys: Keys{"OPS", "SECRET", "TOKEN", "the AWS profile ops.eu"}},
		},
		"keys in the config": {
			variables: []string{"AWS_PROFILE=inline", "AWS_DEFAULT_REGION=r"},
			want:      Settings{Endpoint: "http://inline.test", Region: "r", Keys: Keys{"IN", "LINE", "", "the AWS profile inline"}},
		},
		"variables before the profile, whose token is not mixed in": {
			variables: append(inVariables, "AWS_PROFILE=ops.eu", "AWS_ENDPOINT_URL=all", "AWS_ENDPOINT_URL_S3=s3", "AWS_REGION=r", "AWS_DEFAULT_REGION=d"),
			want:      Settings{Endpoint: "s3", Region: "r", Addressing: InPath, Keys: Keys{"A", "B", "", "the AWS_* variables"}},
		},
		"what is given before all": {
			variables: append(inVariables, "AWS_ENDPOINT_URL=all", "AWS_CA_BUNDLE=/absent"),
			given:     Settings{Endpoint: "own", CA: "pem", Keys: Keys{ID: "K", Secret: "S"}},
			want:      Settings{Endpoint: "own", CA: "pem", Keys: Keys{ID: "K", Secret: "S"}, Region: "us-west-2"},
		},
		"no files": {variables: []string{"HOME=/absent"}},
	} {
		t.Run(name, func(t *testing.T) {
			setUp(t, twoProfiles, theirConfig, c.variables...)
			if got, err := c.given.WithEnvironment(); got != c.want || err != nil {
				t.Errorf("got %+v, %v\nwant %+v", got, err, c.want)
			}
		})
	}
}

func TestBadSettingsAreNamedAndNotQuoted(t *testing.T) {
	for want, c := range map[string]struct{ credentials, variable string }{
		`profile "typo" is in neither`:       {variable: "AWS_PROFILE=typo"},
		"gets its keys through role_arn":     {variable: "AWS_PROFILE=role"},
		"through credential_process":         {variable: "AWS_PROFILE=program"},
		"only one of the access key":         {variable: "AWS_SECRET_ACCESS_KEY=hunter2"},
		"neither [PROFILE] nor NAME = VALUE": {credentials: "[default]\nhunter2\n"},
		"endpoint takes no keys":             {variable: "AWS_ENDPOINT_URL=http://me:hunter2/x@127.0.0.1"},
		"more than a host and a port":        {variable: "AWS_ENDPOINT_URL=http://127.0.0.1/?key=hunter2"},
		"not an http or https URL":           {variable: "AWS_ENDPOINT_URL=me:hunter2"},
		"holds no PEM certificate":           {variable: "AWS_CA_BUNDLE=environment_test.go"},
	} {
		t.Run(want, func(t *testing.T) {
			setUp(t, c.credentials, theirConfig, "AWS_REGION=r")
			if name, value, set := strings.Cut(c.variable, "="); set {
				t.Setenv(name, value)
			}
			settings, err := Settings{}.WithEnvironment()
			if err == nil {
				_, err = New(settings)
			}
			if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error()+strings.Join(errs.From(err).Details, ""), "hunter2") {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestNoServiceIsAskedForKeys(t *testing.T) {
	var asked, signed atomic.Int32
	service := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { asked.Add(1) }))
	defer service.Close()
	endpoint := mock(t, func(w http.ResponseWriter, r *http.Request) {
		signed.Add(int32(len(r.Header.Get("Authorization"))))
		w.WriteHeader(http.StatusForbidden)
	})
	setUp(t, "", "", "AWS_ENDPOINT_URL="+endpoint, "AWS_EC2_METADATA_SERVICE_ENDPOINT="+service.URL, "AWS_CONTAINER_CREDENTIALS_FULL_URI="+service.URL)
	settings, err := Settings{}.WithEnvironment()
	fixtures.Must(t, err)
	_, err = newClient(t, settings).List(t.Context(), Address{Bucket: "backups"})
	if !Is(err, Denied) || !strings.Contains(err.Error(), "no keys were found") || asked.Load() != 0 || signed.Load() != 0 {
		t.Errorf("got %v after %d requests for keys", err, asked.Load())
	}

	// Every other provider of the library can reach a service or run a program.
	files, err := filepath.Glob("*.go")
	fixtures.Must(t, err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		fixtures.Must(t, err)
		for _, use := range regexp.MustCompile(`[^.]\bcredentials\.([A-Z]\w+)`).FindAllStringSubmatch(string(text), -1) {
			if use[1] != "NewStaticV4" {
				t.Errorf("%s uses the provider %s", file, use[1])
			}
		}
	}
}

func TestAddresses(t *testing.T) {
	for name, want := range map[string]Address{
		"s3://backups": {"backups", ""}, "s3://backups/": {"backups", ""}, "s3://backups/a b/%20?x#y@z:1": {"backups", "a b/%20?x#y@z:1"},
		"s3://": {}, "s3:///key": {}, "s3://127.0.0.1:9000/backups": {}, "s3://me:hunter2@backups/key": {}, "s3://me:hunter2/x@backups": {},
	} {
		got, err := Parse(name)
		if got != want || (err == nil) != (want != Address{}) || err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gives %+v, %v", name, got, err)
		}
	}
}

// This only parses text. No client is made, so nothing could be dialled.
func TestAMetadataAddressIsNoEndpoint(t *testing.T) {
	for host, refused := range map[string]bool{
		"169.254.0.1": true, "[::ffff:169.254.0.1]": true, "[fd00:ec2::254]": true, "Metadata.Google.Internal.": true, "127.0.0.1:9000": false,
	} {
		if _, err := ParseEndpoint(host); errors.Is(err, errMetadata) != refused {
			t.Errorf("%s gives %v", host, err)
		}
	}
}
