package distro

import (
	"cmp"
	"maps"
	"net"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// rancherServer is how one k3s or rke2 server would start.
type rancherServer struct {
	Server
	distro Name
	unit   string
	// installed is false if there is no such unit.
	installed bool
	// dir is its folder named server.
	dir   string
	token Token
	// nodeIP and forceNew are what its settings say of etcd's next start.
	nodeIP   string
	forceNew bool
	s3       S3Options
}

const rke2Unit = "rke2-server"

func (s rancherServer) etcdDir() string { return filepath.Join(s.dir, "db", "etcd") }

// rancher finds k3s and rke2, whose etcd settings are in a file that they write at each start.
func (f *finder) rancher() {
	f.tokens = map[string]Token{}
	for _, unit := range f.k3sUnits() {
		f.addRancher(f.rancherSettings(K3s, unit))
	}
	f.addRancher(f.rancherSettings(RKE2, rke2Unit))
}

// k3sUnits lists the units that run a k3s server. Its install.sh names one k3s-NAME when INSTALL_K3S_NAME is set.
// With no unit at all, the files may still be where k3s keeps them.
func (f *finder) k3sUnits() []string {
	var units []string
	for _, name := range f.unitNames("k3s*") {
		if u, ok := f.unit(name); ok && (name == "k3s.service" || runsK3sServer(u.command)) {
			units = append(units, strings.TrimSuffix(name, ".service"))
		}
	}
	if units == nil {
		return []string{"k3s"}
	}
	// The first to name a data dir describes it, and that should be the usual one.
	slices.Sort(units)
	return units
}

func runsK3sServer(command []string) bool {
	words := strings.Fields(strings.Join(command, " ")) // it may be inside a shell's script
	at := slices.IndexFunc(words, func(word string) bool { return filepath.Base(word) == "k3s" })
	return at >= 0 && slices.Contains(words[at:], "server")
}

func (f *finder) addRancher(s rancherServer) {
	dir := s.etcdDir()
	f.look(filepath.Dir(dir))
	n := Node{Distro: s.distro, Origin: dir, DataDir: dir, Etcd: Service{Unit: s.unit}}
	if config := filepath.Join(s.dir, "cred", "encryption-config.json"); f.exists(config) {
		n.EncryptionConfig = config
	}
	switch state := filepath.Join(s.dir, "db", "state.db"); {
	case f.exists(dir+"/member") || f.exists(dir+"/config"):
		flags, ok := f.configFile(dir + "/config")
		if ok {
			n.Origin = dir + "/config"
		}
		n.Name, _ = f.read(dir + "/name")
		n.Name = strings.TrimSpace(n.Name)
		f.add(n, flags, asIs)
	case f.exists(state):
		dir = state
		n.Origin, n.DataDir = state, state
		f.add(n, nil, asIs)
	case s.installed:
		f.addVacant(n)
	}
	// rke2's node may have been found by its manifest.
	if found := f.At(f.path(dir)); found != nil && found.Etcd.Unit == s.unit {
		s.describe(found)
		f.tokens[found.DataDir] = s.token
	}
}

// describe corrects a node whose flags are those of the last start, in a file that the next start writes anew.
func (s rancherServer) describe(n *Node) {
	n.Server, n.ConfigFile = s.Server, ""
	// --cluster-reset sets this for its own run alone (newCluster in k3s's pkg/etcd/etcd.go).
	delete(n.Flags, "force-new-cluster")
	if s.forceNew && n.Flags != nil {
		n.Flags["force-new-cluster"] = "true"
	}
	// Once a member has joined, k3s leaves initial-advertise-peer-urls out, and rke2 repeats its first value.
	if net.ParseIP(s.nodeIP) != nil && n.Name != "" {
		n.PeerURLs = []string{"https://" + net.JoinHostPort(s.nodeIP, "2380")}
	} else if own := slices.DeleteFunc(strings.Split(n.Flags["listen-peer-urls"], ","), namesNoHost); len(own) > 0 {
		n.PeerURLs = own
	}
}

// namesNoHost reports whether a URL to listen on does not tell where peers reach the member.
func namesNoHost(listen string) bool {
	u, err := url.Parse(listen)
	if err != nil {
		return true
	}
	ip := net.ParseIP(u.Hostname())
	return ip == nil || ip.IsLoopback() || ip.IsUnspecified()
}

// forcesNew matches that flag among the values of etcd-arg.
var forcesNew = regexp.MustCompile(`(^|,)-*force-new-cluster(=true)?(,|$)`)

// rancherSettings merges a server's settings. The environment gives only defaults, and the command line has the last word.
func (f *finder) rancherSettings(distro Name, unit string) rancherServer {
	name := string(distro)
	merged, tokenOrigin := Flags{}, ""
	var s3 S3Options
	take := func(flags Flags, origin string) {
		s3.take(flags, origin)
		for short, long := range map[string]string{"d": "data-dir", "t": "token", "s": "server", "i": "node-ip"} {
			if value := cmp.Or(flags[long], flags[short]); value != "" {
				merged[long] = value
			}
		}
		if cmp.Or(flags["token"], flags["t"]) != "" {
			tokenOrigin = origin
		}
		maps.DeleteFunc(flags, func(_, value string) bool { return value == "" })
		maps.Copy(merged, flags)
	}
	u, installed := f.unit(unit + ".service")
	args, prefix := ParseFlags(u.command), strings.ToUpper(name)+"_"
	if !slices.Contains(u.command, "server") {
		delete(args, "c") // it is that of a shell
	}
	take(Flags{
		"token": u.env[prefix+"TOKEN"], "token-file": u.env[prefix+"TOKEN_FILE"],
		"data-dir": u.env[prefix+"DATA_DIR"], "server": u.env[prefix+"URL"],
	}, u.file)
	take(s3Variables(u.env), u.file)
	config := cmp.Or(args["config"], args["c"], u.env[prefix+"CONFIG_FILE"], "/etc/rancher/"+name+"/config.yaml")
	for _, file := range f.rancherConfigs(config) {
		flags, _ := f.configFile(file)
		take(flags, file)
	}
	take(args, u.file)

	s := rancherServer{distro: distro, unit: unit, installed: installed, s3: s3}
	s.dir = filepath.Join(cmp.Or(merged["data-dir"], "/var/lib/rancher/"+name), "server")
	s.nodeIP, _, _ = strings.Cut(merged["node-ip"], ",")
	s.forceNew = forcesNew.MatchString(merged["etcd-arg"] + "," + merged["etcd-arg+"])
	// token-file wins, wherever each is set (k3s's pkg/cli/server/server.go).
	if file := merged["token-file"]; file != "" {
		secret, _ := f.read(file)
		s.token = Token{strings.TrimSpace(secret), f.path(file)}
	} else if secret := merged["token"]; secret != "" {
		s.token = Token{secret, f.path(tokenOrigin)}
	}
	s.Server = Server{
		Config: f.path(config), JoinURL: merged["server"], JoinURLInUnit: cmp.Or(args["server"], args["s"]) != "",
		Port: joinPort(distro, merged), HasToken: s.token.Secret != "",
		Restores: merged["cluster-reset"] == "true" && merged["cluster-reset-restore-path"] != "",
	}
	return s
}

func joinPort(distro Name, settings Flags) int {
	if distro == RKE2 {
		return 9345
	}
	port, _ := strconv.Atoi(cmp.Or(settings["supervisor-port"], settings["https-listen-port"])) // k3s would not start on a bad one
	return cmp.Or(port, 6443)
}

// rancherConfigs lists a config file and its drop-ins, of which the last wins.
func (f *finder) rancherConfigs(file string) []string {
	return append([]string{file}, slices.DeleteFunc(f.glob(file+".d/*"), func(dropIn string) bool {
		return filepath.Ext(dropIn) != ".yaml" && filepath.Ext(dropIn) != ".yml"
	})...)
}
