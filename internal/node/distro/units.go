package distro

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// unitDirs are in systemd's order of precedence.
var unitDirs = []string{
	"/etc/systemd/system", "/run/systemd/system", "/usr/local/lib/systemd/system", "/lib/systemd/system", "/usr/lib/systemd/system",
}

// serviceUnit is a service with its drop-ins and env files applied.
type serviceUnit struct {
	name, file, workDir string
	command             []string
	env                 map[string]string
	oneShot             bool
	account             unitAccount

	// execStart and envFiles are as the unit's files give them.
	execStart string
	envFiles  []string
	// setIn is the file that gives each variable, and unset lists those that the unit takes away again.
	setIn map[string]string
	unset []string
}

// unitNames lists, in order, the services whose names fit a pattern. A template counts by its enabled instances.
func (f *finder) unitNames(pattern string) []string {
	var names []string
	for _, dir := range unitDirs {
		for _, file := range slices.Concat(f.glob(dir+"/"+pattern+".service"), f.glob(dir+"/*.wants/"+pattern+"@?*.service")) {
			// An alias is a link to a unit that is listed under its own name.
			target, err := os.Readlink(filepath.Join(f.root, file))
			isAlias := err == nil && filepath.Base(target) != filepath.Base(file) && !strings.Contains(file, "@")
			if !isAlias {
				names = append(names, filepath.Base(file))
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (f *finder) units() {
	f.look("/etc/systemd/system/*etcd*.service")
	// A backup job often shares etcd's env file, so a unit that only has the variables counts after those that run etcd.
	var direct, wrapped []serviceUnit
	for _, name := range f.unitNames("*etcd*") {
		u, ok := f.unit(name)
		switch _, isEtcd := etcdArgs(u.command, "etcd"); {
		case !ok || strings.HasSuffix(name, "@.service"):
		case isEtcd:
			direct = append(direct, u)
		case u.env["ETCD_DATA_DIR"] != "" && !u.oneShot:
			wrapped = append(wrapped, u)
		}
	}
	for _, u := range direct {
		f.addUnit(u)
	}
	for _, u := range wrapped {
		if f.At(f.path(u.env["ETCD_DATA_DIR"])) == nil {
			f.addUnit(u)
		}
	}
}

func (f *finder) addUnit(u serviceUnit) {
	n := Node{Distro: Systemd, Origin: u.file, Etcd: Service{Unit: strings.TrimSuffix(u.name, ".service")}}
	if api, ok := f.unit("kube-apiserver.service"); ok {
		n.APIServer.Unit, n.EncryptionConfig = "kube-apiserver", ParseFlags(api.command)["encryption-provider-config"]
	} else {
		f.apiServerPod(&n, kubeletManifests)
	}
	n.User = f.unitUser(u)
	args, _ := etcdArgs(u.command, "etcd")
	n.Variables = variables(u.env, args, u.execStart, func(name string) string { return f.path(u.setIn[name]) })
	f.add(n, settings(u.env, args), func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(cmp.Or(u.workDir, "/"), path)
	})
}

// unit reads a service by its full name. ok is false if there is none, or if it is masked.
func (f *finder) unit(name string) (u serviceUnit, ok bool) {
	file, dropIns := f.unitFiles(name)
	u = serviceUnit{name: name, file: file, env: map[string]string{}, setIn: map[string]string{}}
	if file == "" {
		return u, false
	}
	if info, err := os.Stat(f.path(file)); err != nil || !info.Mode().IsRegular() { // a masked unit is a link to /dev/null
		return u, false
	}
	specifiers := f.specifiers(name)
	for _, file := range append([]string{file}, dropIns...) {
		content, ok := f.read(file)
		if ok && content == "" && file == u.file {
			f.problem(file, errors.New("it is empty, so systemd takes the unit for masked"))
		}
		options, err := serviceOptions(content)
		if err != nil {
			f.problem(file, err)
		}
		for _, option := range options {
			u.set(option.Name, specifiers.Replace(option.Value), file)
		}
	}
	f.readEnvFiles(&u) // these win over Environment=, wherever they stand
	maps.DeleteFunc(u.env, func(name, value string) bool {
		return slices.Contains(u.unset, name) || slices.Contains(u.unset, name+"="+value)
	})
	words, err := shell.Split(u.execStart)
	if err != nil {
		f.problem(u.file, err)
	}
	u.command = expand(words, u.env)
	return u, true
}

// splitUnitName splits PREFIX@INSTANCE.service. Most units have no instance.
func splitUnitName(name string) (prefix, instance string) {
	prefix, instance, _ = strings.Cut(strings.TrimSuffix(name, ".service"), "@")
	return prefix, instance
}

// unitFiles returns a unit's own file, or "", and its drop-ins in the order in which they apply.
func (f *finder) unitFiles(name string) (own string, dropIns []string) {
	names := []string{name}
	if prefix, instance := splitUnitName(name); instance != "" {
		names = append(names, prefix+"@.service")
	}
	byName := map[string]string{} // of drop-ins with one name, the first found hides the rest
	for _, dir := range unitDirs {
		for _, name := range names {
			if file := filepath.Join(dir, name); own == "" && f.exists(file) {
				own = file
			}
			for _, file := range f.glob(filepath.Join(dir, name+".d", "*.conf")) {
				byName[filepath.Base(file)] = cmp.Or(byName[filepath.Base(file)], file)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		dropIns = append(dropIns, byName[name])
	}
	return own, dropIns
}

// specifiers fills in those of systemd's % sequences that etcd's units use.
func (f *finder) specifiers(name string) *strings.Replacer {
	prefix, instance := splitUnitName(name)
	machine, _ := f.read("/etc/machine-id")
	return strings.NewReplacer("%%", "%", "%H", f.hostname(), "%p", prefix, "%i", instance, "%I", instance, "%n", name,
		"%N", strings.TrimSuffix(name, ".service"), "%m", strings.TrimSpace(machine), "%S", "/var/lib")
}

// set applies one setting. An empty value empties a list.
func (u *serviceUnit) set(key, value, file string) {
	u.account.set(key, value)
	switch {
	case key == "ExecStart":
		u.execStart = strings.TrimLeft(value, "-@+!:")
	case key == "Type":
		u.oneShot = value == "oneshot"
	case key == "WorkingDirectory":
		u.workDir = strings.TrimPrefix(value, "-")
	case key == "Environment" && value == "":
		clear(u.env)
	case key == "Environment":
		words, _ := shell.Split(value) // systemd skips what it cannot read too
		for _, word := range words {
			name, value, _ := strings.Cut(word, "=")
			u.env[name], u.setIn[name] = value, file
		}
	case key == "UnsetEnvironment" && value == "":
		u.unset = nil
	case key == "UnsetEnvironment":
		words, _ := shell.Split(value) // systemd skips what it cannot read too
		u.unset = append(u.unset, words...)
	case key == "EnvironmentFile" && value == "":
		u.envFiles = nil
	case key == "EnvironmentFile":
		u.envFiles = append(u.envFiles, strings.Trim(value, `"`))
	}
}

func (f *finder) readEnvFiles(u *serviceUnit) {
	for _, setting := range u.envFiles {
		file, optional := strings.CutPrefix(setting, "-")
		content, ok := f.read(file)
		if !ok && !optional {
			f.problem(file, os.ErrNotExist)
		}
		if ok && content == "" && strings.Contains(u.name, "etcd") {
			f.problem(file, errors.New("it is empty"))
		}
		env := map[string]string{}
		for _, err := range readEnv(content, env, false) {
			f.problem(file, err)
		}
		for name, value := range env {
			u.env[name], u.setIn[name] = value, file
		}
	}
}

// braced matches all that systemd replaces inside a word.
var braced = regexp.MustCompile(`\$\$|\$\{\w+\}`)

// expand does what systemd does (replace_env_argv in its src/basic/env-util.c): $NAME alone becomes any number of words,
// ${NAME} stays inside one, and $$ is a dollar sign. Any other is left as it is, unless a shell is to read it.
func expand(words []string, env map[string]string) []string {
	var out []string
	for i, word := range words {
		if name, ok := strings.CutPrefix(word, "$"); ok && !strings.HasPrefix(name, "{") && !strings.HasPrefix(name, "$") {
			more, _ := shell.Split(env[name]) // systemd skips what it cannot read too
			out = append(out, more...)
			continue
		}
		word = braced.ReplaceAllStringFunc(word, func(reference string) string {
			if reference == "$$" {
				return "$"
			}
			return env[reference[2:len(reference)-1]]
		})
		if i > 0 && takesScript(words[i-1]) && strings.ContainsAny(word, " \n") {
			word = os.Expand(word, func(name string) string { return env[name] })
		}
		out = append(out, word)
	}
	return out
}
