package bucket

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"gopkg.in/ini.v1"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
)

// WithEnvironment fills in what the settings leave open from the AWS_* variables, and then from the profile, as the AWS
// command line does.
func (s Settings) WithEnvironment() (Settings, error) {
	p, err := readProfile()
	if err != nil {
		return s, err
	}
	var found Settings
	found.Endpoint = cmp.Or(variable("AWS_ENDPOINT_URL_S3"), variable("AWS_ENDPOINT_URL"), p.endpoint())
	found.Region = cmp.Or(variable("AWS_REGION"), variable("AWS_DEFAULT_REGION"), p.get("region"))
	found.Addressing = Addressing(nested(p.config, "addressing_style"))
	if inPath, _ := strconv.ParseBool(variable("AWS_S3_FORCE_PATH_STYLE")); inPath {
		found.Addressing = InPath
	}
	if file := cmp.Or(variable("AWS_CA_BUNDLE"), p.get("ca_bundle")); file != "" && s.CA == "" {
		if found.CA, err = ReadCA(file); err != nil {
			return s, err
		}
	}
	if s.Keys == (Keys{}) {
		found.Keys, err = p.keys()
	}
	return s.Or(found), err
}

func variable(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// profile is one profile's sections in the two shared files. Any of them may be nil.
type profile struct {
	name                          string
	credentials, config, services *ini.Section
}

func readProfile() (profile, error) {
	p := profile{name: cmp.Or(variable("AWS_PROFILE"), variable("AWS_DEFAULT_PROFILE"), "default")}
	credentialsPath, configPath := sharedFile("AWS_SHARED_CREDENTIALS_FILE", "credentials"), sharedFile("AWS_CONFIG_FILE", "config")
	credentials, err := readINI(credentialsPath)
	if err != nil {
		return p, err
	}
	config, err := readINI(configPath)
	if err != nil {
		return p, err
	}
	p.credentials, p.config = section(credentials, p.name), section(config, "profile", p.name)
	if p.name == "default" {
		p.config = cmp.Or(p.config, section(config, p.name))
	} else if p.credentials == nil && p.config == nil {
		return p, errs.New("the AWS profile %q is in neither %s nor %s", p.name, credentialsPath, configPath).
			Because("Correct or unset AWS_PROFILE. Under sudo, those are root's files.")
	}
	p.services = section(config, "services", p.get("services"))
	return p, nil
}

func sharedFile(variableName, name string) string {
	home, err := os.UserHomeDir()
	given := variable(variableName)
	if rest, inHome := strings.CutPrefix(cmp.Or(given, "~/.aws/"+name), "~/"); inHome && err == nil {
		return filepath.Join(home, rest)
	}
	return given
}

// readINI takes a file that is not there for an empty one.
func readINI(path string) (*ini.File, error) {
	if path == os.DevNull {
		return ini.Empty(), nil
	}
	text, err := textfile.ReadPipe(path)
	if errors.Is(err, fs.ErrNotExist) {
		return ini.Empty(), nil
	} else if err != nil {
		return nil, errs.New("cannot read the AWS settings: %w", err)
	}
	options := ini.LoadOptions{AllowNestedValues: true, InsensitiveKeys: true, SpaceBeforeInlineComment: true, IgnoreContinuation: true}
	file, err := ini.LoadSources(options, []byte(text))
	if err != nil { // it quotes the line, which may hold a key
		return nil, errs.New("cannot read the AWS settings in %s: %s", path,
			cmp.Or(textfile.LikelyMistake(text), "it has a line that is neither [PROFILE] nor NAME = VALUE"))
	}
	return file, nil
}

// section finds the section whose name has these words, or returns nil.
func section(file *ini.File, words ...string) *ini.Section {
	for _, s := range file.Sections() {
		if strings.Join(strings.Fields(strings.ReplaceAll(s.Name(), `"`, "")), " ") == strings.Join(words, " ") {
			return s
		}
	}
	return nil
}

// value does not use Section.Key, which would take the profile a.b to inherit from a.
func value(s *ini.Section, name string) string {
	if s == nil {
		return ""
	}
	return s.KeysHash()[name]
}

// nested reads one of the indented lines under "s3 =".
func nested(s *ini.Section, name string) string {
	if s == nil {
		return ""
	}
	for _, line := range s.Key("s3").NestedValues() {
		if key, text, _ := strings.Cut(line, "="); strings.TrimSpace(key) == name {
			return strings.TrimSpace(text)
		}
	}
	return ""
}

func (p profile) get(name string) string {
	return cmp.Or(value(p.credentials, name), value(p.config, name))
}

func (p profile) endpoint() string {
	return cmp.Or(nested(p.services, "endpoint_url"), p.get("endpoint_url"), nested(p.config, "endpoint_url"))
}

// keys takes all three parts from one place.
func (p profile) keys() (Keys, error) {
	inFile := func(s *ini.Section) Keys {
		return Keys{value(s, "aws_access_key_id"), value(s, "aws_secret_access_key"), value(s, "aws_session_token"), "the AWS profile " + p.name}
	}
	inVariables := Keys{
		cmp.Or(variable("AWS_ACCESS_KEY_ID"), variable("AWS_ACCESS_KEY")), cmp.Or(variable("AWS_SECRET_ACCESS_KEY"), variable("AWS_SECRET_KEY")),
		variable("AWS_SESSION_TOKEN"), "the AWS_* variables",
	}
	for _, k := range []Keys{inVariables, inFile(p.credentials), inFile(p.config)} {
		if k.ID != "" || k.Secret != "" {
			return k, nil
		}
	}
	for _, name := range []string{"role_arn", "credential_process", "sso_session", "sso_start_url"} {
		if p.get(name) != "" {
			return Keys{}, errs.New("the AWS profile %s gets its keys through %s, and this tool asks no service or program for keys", p.name, name).
				Because(`Put them in the environment first: eval "$(aws configure export-credentials --format env)"`)
		}
	}
	return Keys{}, nil
}
