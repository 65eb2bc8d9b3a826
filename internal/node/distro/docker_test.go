package distro_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
)

type box = fixtures.DockerContainer

const (
	etcdImage = "localhost/coreos/etcd:v3.5.18"
	volumes   = fixtures.DockerRoot + "/volumes/"
	password  = "made-up-password"
)

func (fs files) and(t *testing.T, containers ...box) files {
	for _, c := range containers {
		maps.Copy(fs, c.Files(t))
	}
	return fs
}

// layers gives a container a filesystem of its own, in /var/lib/docker/overlay2/top, over an image in base.
func (fs files) layers(c box) files {
	fs[fixtures.DockerRoot+"/image/overlay2/layerdb/mounts/"+c.ID()+"/mount-id"] = "top"
	fs[fixtures.DockerRoot+"/overlay2/top/lower"], fs[fixtures.DockerRoot+"/overlay2/l/BASE"] = "l/BASE", "->../base/diff"
	return fs
}

const (
	ownLayer   = fixtures.DockerRoot + "/overlay2/top/diff"
	imageLayer = fixtures.DockerRoot + "/overlay2/base/diff"
)

// plain keeps its data in /srv/etcd.
func plain(name string, change func(*box)) box {
	c := box{Name: name, Image: etcdImage, Command: []string{"etcd", "--data-dir=/data"}, Volumes: []string{"/srv/etcd:/data"}, Restart: "always"}
	if change != nil {
		change(&c)
	}
	return c
}

// brief has a line for each node, with what starts it, and then the problems.
func brief(s distro.Search, root string) string {
	var lines []string
	for _, n := range s.Nodes {
		lines = append(lines, strings.TrimSpace(fmt.Sprintln(n.DataDir, n.WALDir, "by", n.Etcd, strings.Trim(fmt.Sprint(n.Rivals), "[]"))))
	}
	return tidy(strings.ReplaceAll(strings.Join(append(lines, s.Problems...), "\n"), root, ""))
}

func TestDataDirOfAContainer(t *testing.T) {
	const usual = "/srv/etcd by container a"
	runs := func(words ...string) func(*box) { return func(c *box) { c.Command = words } }
	bare := plain("a", func(c *box) { c.Volumes = nil })
	const copyOut = "container a: /data is in no volume that is a folder of this host. Do not remove the container. " +
		"Copy that folder out, and name the copy: docker cp -a a:/data etcd-copy"
	for name, c := range map[string]struct {
		change func(*box)
		files  files
		want   string
	}{
		"a bind mount":           {nil, nil, usual},
		"one hyphen and a space": {runs("/usr/local/bin/etcd", "-name", "etcd", "-data-dir", "/data/"), nil, usual},
		"a variable":             {func(c *box) { c.Command, c.Env = []string{"etcd"}, []string{"ETCD_DATA_DIR=/data"} }, nil, usual},
		"under an init":          {runs("/sbin/tini", "-g", "--", "gosu", "etcd", "etcd", "--data-dir", "/data"), nil, usual},
		"a script":               {runs("sh", "-ec", "# it's etcd --data-dir /no\nD=/da; chown 1 /etcd && exec etcd \\\n --data-dir \"${D}${T:-ta}\" 2>&1; echo --data-dir /no"), nil, usual},
		"a script that changes folder": {runs("/bin/bash", "-c", "cd /data && etcd --name $(hostname)"), nil,
			"/srv/etcd/" + bare.ID()[:12] + ".etcd by container a"},
		"a variable that is not known": {runs("sh", "-c", "etcd --data-dir /data/$LATER"), nil,
			"container a: its data dir or WAL dir depends on a variable that is set only when etcd starts"},
		"the default, in the working folder": {func(c *box) { c.Command, c.WorkDir = []string{"etcd"}, "/data" }, nil, "/srv/etcd/default.etcd by container a"},
		"a relative one":                     {runs("etcd", "--data-dir=data/x"), nil, "/srv/etcd/x by container a"},
		"the longest mount, and a WAL dir": {func(c *box) {
			c.Command, c.Volumes = []string{"etcd", "--data-dir=/data/in/db", "--wal-dir=/database"}, append(c.Volumes, "/mnt/in:/data/in", "wal:/database")
		}, nil, "/mnt/in/db " + volumes + "wal/_data by container a"},
		"an anonymous volume": {func(c *box) { c.Volumes = []string{"/data"} }, nil, volumes + bare.AnonymousVolume("/data") + "/_data by container a"},
		"a volume that binds a folder": {func(c *box) { c.Volumes = []string{"v:/data"} },
			files{volumes + "v/opts.json": `{"MountType":"none","MountOpts":"bind","MountDevice":"/srv/etcd","Quota":{"Size":0}}`}, usual},
		"a volume on NFS, which looks empty": {func(c *box) { c.Volumes = []string{"v:/data"} },
			files{volumes + "v/opts.json": `{"MountType":"nfs","MountOpts":"addr=nas","MountDevice":":/etcd"}`}, copyOut},
		"a link in the container's terms": {runs("etcd", "--data-dir=/data/now"), files{"/srv/etcd/now": "->/data/2026"}, "/srv/etcd/2026 by container a"},
		"a link in the host's terms":      {nil, files{"/srv/etcd": "->/mnt/etcd"}, "/mnt/etcd by container a"},
		"a config file": {func(c *box) {
			c.Command, c.Volumes = []string{"etcd", "--data-dir=/no", "--config-file", "/etc/e.yml"}, append(c.Volumes, "/srv/e.yml:/etc/e.yml:ro")
		}, files{"/srv/e.yml": "data-dir: /data/in-file\n"}, "/srv/etcd/in-file by container a"},
		"a config file in the image": {runs("etcd", "--config-file=/e.yml"), files{imageLayer + "/e.yml": "data-dir: /data\n"}.layers(bare), usual},
		"a config file out of sight": {runs("etcd", "--config-file=/e.yml"), files{"/e.yml": "data-dir: /data\n"},
			"container a: its config file /e.yml cannot be used: it is not a file of this host"},
		"no volume":                        {func(c *box) { c.Volumes = nil }, files{imageLayer + "/data/.keep": ""}.layers(bare), ownLayer + "/data by container a"},
		"no volume, and data in the image": {func(c *box) { c.Volumes = nil }, files{imageLayer + "/data/member/wal/0.wal": ""}.layers(bare), copyOut},
		"no volume, and unknown layers":    {func(c *box) { c.Volumes = nil }, files{"/data/member/snap/db": ""}, copyOut},
		"a script that cannot be seen":     {runs("/start.sh"), files{"/srv/etcd/member/snap/db": ""}, usual},
		"a moved data root": {func(c *box) { c.DataRoot, c.Volumes = "/mnt/docker", []string{"v:/data"} },
			files{"/etc/docker/daemon.json": "\ufeff{\r\n\"data-root\": \"/mnt/docker\"}"}.and(t, plain("left-behind", nil)), "/mnt/docker/volumes/v/_data by container a"},
		"a data root in the unit": {func(c *box) { c.DataRoot = "/mnt/docker" }, files{
			"/lib/systemd/system/docker.service": "[Service]\nEnvironmentFile=-/etc/default/docker\nExecStart=/usr/sbin/dockerd -H fd:// $DOCKER_OPTS\n",
			"/etc/default/docker":                "DOCKER_OPTS=\"--data-root /mnt/docker\"\n",
		}, usual},
		"a daemon.json that is broken": {nil, files{"/etc/docker/daemon.json": `{"data-root": "/mnt/docker",}`},
			"/etc/docker/daemon.json: it is not JSON, and may name Docker's data-root: invalid character '}' looking for beginning of object key string"},
		"a unit that runs the container": {nil,
			files{units + "/etcd.service": "[Service]\nExecStart=/usr/bin/docker run --name a -v /srv/etcd:/data " + etcdImage + " etcd --data-dir=/data\n"},
			"/srv/etcd by etcd container a"},
		"a unit of another name": {nil, files{units + "/store.service": "[Service]\nExecStart=/usr/bin/docker start -a a\n"}, "/srv/etcd by store container a"},

		"etcdctl":     {runs("etcdctl", "--endpoints", "etcd"), nil, ""},
		"a proxy":     {runs("etcd", "grpc-proxy", "start", "--data-dir=/data"), nil, ""},
		"a chown":     {runs("sh", "-c", "chown -R 1001 /var/lib/rancher/etcd"), nil, ""},
		"a shell":     {runs("sh"), nil, ""},
		"a pod's":     {func(c *box) { c.Labels = map[string]string{"io.kubernetes.pod.name": "etcd-cp1"} }, nil, ""},
		"one removed": {func(c *box) { c.State = fixtures.Dead }, nil, ""},
	} {
		t.Run(name, func(t *testing.T) {
			all := files{}.and(t, plain("a", c.change))
			maps.Copy(all, c.files)
			root := all.lay(t)
			if got, want := brief(distro.Discover(root), root), tidy(c.want); got != want {
				t.Fatalf("got:\n%s\nwant:\n%s", got, want)
			}
		})
	}
}

func TestSeveralContainers(t *testing.T) {
	is := func(name string, state fixtures.ContainerState, restart string, day int) box {
		return plain(name, func(c *box) { c.State, c.Restart, c.Day = state, restart, day })
	}
	unit := files{units + "/etcd.service": "[Service]\nExecStart=/usr/bin/etcd --data-dir=/d\n"}
	with := func(fs files, containers ...box) files { return maps.Clone(fs).and(t, containers...) }
	data := files{"/srv/etcd/member/snap/db": ""}
	for name, c := range map[string]struct {
		files files
		want  string
	}{
		"one that runs, before a later one": {with(data, is("a", fixtures.Exited, "no", 9), is("b", fixtures.Restarting, "always", 1)), "/srv/etcd by container b"},
		"the last that ran, though another would come back": {
			with(data, is("a", fixtures.StoppedByHand, "always", 1), is("b", fixtures.StoppedByHand, "unless-stopped", 2), is("c", fixtures.Created, "always", 3)),
			"/srv/etcd by container b container a",
		},
		"a backup job with the same variables": {with(data, is("a", fixtures.StoppedByHand, "no", 1), plain("job", func(c *box) {
			c.Command, c.Env = []string{"/backup.sh"}, []string{"ETCD_DATA_DIR=/data"}
		})), "/srv/etcd by container a"},
		"an old one, beside a unit":           {with(unit, is("a", fixtures.Exited, "no", 1)), "/d by etcd"},
		"one in use, beside a unit":           {with(unit, is("a", fixtures.Exited, "always", 1)), "/d by etcd\n/srv/etcd by container a"},
		"an old one, beside the usual folder": {with(files{"/var/lib/etcd/member/snap/db": ""}, is("a", fixtures.Exited, "no", 1)), "/srv/etcd by container a\n/var/lib/etcd by"},
		"an old one whose data is gone":       {with(data, is("a", fixtures.Exited, "no", 1), plain("b", func(c *box) { c.State, c.Restart, c.Day, c.Volumes = fixtures.Exited, "no", 2, []string{"/gone:/data"} })), "/srv/etcd by container a"},
		"one whose file is empty": {with(files{fixtures.DockerRoot + "/containers/c0ffee/config.v2.json": ""}, is("a", fixtures.Running, "no", 1)),
			"/srv/etcd by container a\n/var/lib/docker/containers/c0ffee: config.v2.json is empty, cut short or not Docker's"},
	} {
		t.Run(name, func(t *testing.T) {
			if got, want := brief(c.files.live(t)), tidy(c.want); got != want {
				t.Fatalf("got:\n%s\nwant:\n%s", got, want)
			}
		})
	}
}

func TestKnownImages(t *testing.T) {
	const rancher = volumes + "r/_data"
	secret := []string{"ETCD_ROOT_PASSWORD=" + password, "ETCD_DISCOVERY_PASSWORD=" + password, "ETCDCTL_USER=root:" + password, "ETCD_PASS=" + password}
	for name, c := range map[string]struct {
		boxes []box
		files files
		want  string
	}{
		"Milvus under Compose": {[]box{{
			Name: "milvus-etcd", Image: etcdImage, Env: []string{"ETCD_QUOTA_BACKEND_BYTES=4294967296"}, Volumes: []string{"/srv/milvus/volumes/etcd:/etcd"},
			Command: strings.Fields("etcd -advertise-client-urls=http://127.0.0.1:2379 -listen-client-urls http://0.0.0.0:2379 --data-dir /etcd"),
			Labels:  fixtures.ComposeLabels("etcd", ""),
		}, {
			Name: "milvus-standalone", Image: "milvusdb/milvus:v2.6.8", Command: []string{"/tini", "--", "milvus", "run", "standalone"},
			Env: []string{"ETCD_ENDPOINTS=etcd:2379"}, Labels: fixtures.ComposeLabels("standalone", ""), State: fixtures.Exited, ExitCode: 1,
		}, {
			Name: "attu", Command: []string{"node"}, Labels: fixtures.ComposeLabels("attu", "minio:service_started:false,etcd:service_started:false"),
		}, {
			Name: "seed", Command: []string{"seed"}, Labels: fixtures.ComposeLabels("seed", "etcd:service_started:false"), State: fixtures.Exited,
		}}, nil, `Found /srv/milvus/volumes/etcd (Docker) in CONFIG
			container milvus-etcd, which has it as /etcd
			Compose service etcd of project milvus
			used by attu and milvus-standalone
			client URLs http://127.0.0.1:2379
			version 3.5.18
			quota 4.0 GiB
			stop docker stop milvus-etcd
			start docker start milvus-etcd`},
		"embedded in Milvus": {[]box{{
			Name: "m", Image: "milvusdb/milvus:v3.0.2", Command: []string{"/tini", "--", "milvus", "run", "standalone"},
			Env:     []string{"ETCD_USE_EMBED=true", "ETCD_DATA_DIR=/var/lib/milvus/etcd", "ETCD_CONFIG_PATH=/milvus/configs/embedEtcd.yaml"},
			Volumes: []string{"/srv/volumes/milvus:/var/lib/milvus", "/srv/embedEtcd.yaml:/milvus/configs/embedEtcd.yaml"},
		}}, files{"/srv/embedEtcd.yaml": "data-dir: /overridden\nquota-backend-bytes: 4294967296\n"}, `Found /srv/volumes/milvus/etcd (Docker) in CONFIG
			container m, which has it as /var/lib/milvus/etcd
			embedded in Milvus
			quota 4.0 GiB
			stop docker stop m
			start docker start m`},
		"Bitnami's": {[]box{{
			Name: "b", Image: "bitnamilegacy/etcd:latest", User: "1001", Volumes: []string{"b:/bitnami/etcd"}, Restart: "on-failure:3",
			Command: []string{"/opt/bitnami/scripts/etcd/entrypoint.sh", "/opt/bitnami/scripts/etcd/run.sh"},
			Env:     []string{"BITNAMI_APP_NAME=etcd", "APP_VERSION=3.6.4", "ETCD_NAME=b1"},
		}}, nil, `Found ` + volumes + `b/_data/data (Docker) in CONFIG
			container b, which has it as /bitnami/etcd/data
			restart policy on-failure
			name b1
			version 3.6.4
			quota 2.0 GiB
			stop docker stop b
			start docker start b`},
		"an upgraded Rancher, and the container that keeps its volume": {[]box{
			{Name: "r", Image: "rancher/rancher:v2.8.5", Command: []string{"entrypoint.sh"}, Volumes: []string{"r:/var/lib/rancher"}, State: fixtures.StoppedByHand},
			{Name: "rancher-data", Image: "rancher/rancher:v2.4.8", Command: []string{"entrypoint.sh"}, Volumes: []string{"r:/var/lib/rancher"}, State: fixtures.Created},
		}, files{
			rancher + "/k3s/server/db/etcd": "->/var/lib/rancher/management-state/etcd", rancher + "/management-state/etcd/name": "default",
			rancher + "/management-state/etcd/config":               "data-dir: /var/lib/rancher/k3s/server/db/etcd\nforce-new-cluster: true\nclient-transport-security: {trusted-ca-file: /var/lib/rancher/k3s/ca.crt}\n",
			"/var/lib/rancher/management-state/etcd/member/snap/db": "the host's own",
		}, `Found ` + rancher + `/management-state/etcd (Docker) in CONFIG
			container r, which has it as /var/lib/rancher/management-state/etcd
			embedded in Rancher
			name default
			quota 2.0 GiB
			stop docker stop r
			start docker start r
			TLS {` + rancher + `/k3s/ca.crt }`},
		"RKE1": {[]box{{
			Name: "etcd", Image: "rancher/mirrored-coreos-etcd:v3.5.10", Labels: map[string]string{"io.rancher.rke.container.name": "etcd"}, Network: "host",
			Command: strings.Fields("/usr/local/bin/etcd --name=etcd-n1 --data-dir=/var/lib/rancher/etcd/ --trusted-ca-file=/etc/kubernetes/ssl/kube-ca.pem"),
			Volumes: []string{"/opt/rke/var/lib/etcd:/var/lib/rancher/etcd", "/opt/rke/etc/kubernetes:/etc/kubernetes"},
		}, {
			Name: "kube-apiserver", Image: "rancher/hyperkube:v1.28", Command: []string{"/opt/rke-tools/entrypoint.sh", "kube-apiserver", "--etcd-servers=https://n1:2379"},
		}, {
			Name: "etcd-rolling-snapshots", Image: "rancher/rke-tools:v0.1.96",
			Command: strings.Fields("/docker-entrypoint.sh /opt/rke-tools/rke-etcd-backup etcd-backup save --name etcd --retention=72h"),
		}}, nil, `Found /opt/rke/var/lib/etcd (RKE1) in CONFIG
			container etcd, which has it as /var/lib/rancher/etcd
			name etcd-n1
			version 3.5.10
			quota 2.0 GiB
			stop docker stop kube-apiserver; docker stop etcd
			start docker start etcd; docker start kube-apiserver
			TLS {/opt/rke/etc/kubernetes/ssl/kube-ca.pem }`},
	} {
		t.Run(name, func(t *testing.T) {
			c.boxes[0].Env = append(c.boxes[0].Env, secret...)
			all := files{}.and(t, c.boxes...)
			maps.Copy(all, c.files)
			s, root := all.live(t)
			if got, want := told(s, root), tidy(strings.Replace(c.want, "CONFIG", c.boxes[0].Folder()+"/config.v2.json", 1)); got != want {
				t.Fatalf("got:\n%s\nwant:\n%s", got, want)
			}
			text, err := json.Marshal(s)
			fixtures.Must(t, err)
			if strings.Contains(string(text), password) || s.Nodes[0].Flags["force-new-cluster"] != "" || (s.Nodes[0].Bitnami != nil) != (name == "Bitnami's") {
				t.Fatal(string(text))
			}
		})
	}
}

func TestUserOfAContainer(t *testing.T) {
	for user, want := range map[string]string{
		"": "0:0", "1001": "1001:1002", "77": "77:0", "77:78": "77:78", "keeper": "1001:1002", "keeper:staff": "1001:50", "only-on-the-host": "unknown",
	} {
		c := plain("a", func(c *box) { c.User = user })
		s, _ := files{
			imageLayer + "/etc/passwd": "keeper:x:1001:1002::/:/bin/sh\n", imageLayer + "/etc/group": "staff:x:50:\n",
			"/etc/passwd": "keeper:x:5:5::/:/bin/sh\nonly-on-the-host:x:77:6::/:/bin/sh\n",
		}.layers(c).and(t, c).live(t)
		got := "unknown"
		if u := s.Nodes[0].User; u != nil {
			got = u.String()
		}
		if got != want {
			t.Errorf("%q is %s, not %s", user, got, want)
		}
	}
	s, _ := files{}.and(t, plain("a", func(c *box) { c.User, c.DataRoot = "1001", fixtures.DockerRoot+"/100000.200000" })).live(t)
	if got := s.Nodes[0].User.String(); got != "101001:200000" {
		t.Errorf("with userns-remap, the user is %s", got)
	}
}

// No daemon runs here. Where Docker has units, active is the one that systemctl calls so.
func TestRestartPolicyIsASupervisor(t *testing.T) {
	const noUnit, socket = "", "docker.socket"
	const bySocket = "docker.socket can start Docker at any moment, which then starts container a"
	for _, c := range []struct {
		active, restart  string
		state            fixtures.ContainerState
		exitCode, counts int
		want             string
	}{
		{noUnit, "unless-stopped", fixtures.Restarting, 1, 6, "Docker keeps restarting container a, whose restart policy is unless-stopped"},
		{noUnit, "no", fixtures.Running, 0, 0, "Docker is running container a"},
		{noUnit, "always", fixtures.StoppedByHand, 1, 6, ""},
		{noUnit, "unless-stopped", fixtures.Exited, 0, 0, "Docker starts container a as soon as it runs itself, by the restart policy unless-stopped"},
		{noUnit, "on-failure:3", fixtures.Exited, 1, 3, ""},
		{socket, "always", fixtures.StoppedByHand, 1, 6, bySocket},
		{socket, "unless-stopped", fixtures.Exited, 0, 0, bySocket},
		{socket, "unless-stopped", fixtures.StoppedByHand, 1, 6, ""},
		{socket, "on-failure", fixtures.Exited, 1, 9, bySocket},
		{socket, "on-failure", fixtures.Exited, 0, 0, ""},
		{socket, "on-failure:3", fixtures.Exited, 1, 2, bySocket},
		{socket, "on-failure:3", fixtures.Exited, 1, 3, ""},
		{socket, "always", fixtures.Created, 0, 0, ""},
		{socket, "no", fixtures.Exited, 1, 0, ""},
		{"nothing", "always", fixtures.Restarting, 1, 6, ""},
	} {
		node := files{}.and(t, plain("a", func(b *box) { b.Restart, b.State, b.ExitCode, b.Counts = c.restart, c.state, c.exitCode, c.counts }))
		if c.active != noUnit {
			node[units+"/docker.service"], node[units+"/docker.socket"] = "[Service]\nExecStart=/usr/bin/dockerd\n", "[Socket]\n"
		}
		s, _ := node.live(t)
		bin := t.TempDir()
		fixtures.WriteProgram(t, bin+"/systemctl", "#!/bin/sh\nif test $2 = '"+c.active+"'; then echo active; else echo inactive; fi\n")
		t.Setenv("PATH", bin)
		if got := service.WouldStart(t.Context(), &s.Nodes[0], s.Nodes[0].DataDir).String(); got != c.want {
			t.Errorf("%+v: %q", c, got)
		}
	}
}

func TestContainerThatAStopWouldDeleteIsNeverStopped(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*box)
		stop   string
	}{
		"--rm, on an anonymous volume": {func(c *box) { c.AutoRemove, c.Volumes = true, []string{"/data"} }, ""},
		"--rm, on a bind mount":        {func(c *box) { c.AutoRemove = true }, "docker stop a"},
		"a task of Swarm's":            {func(c *box) { c.Labels = map[string]string{"com.docker.swarm.service.name": "store"} }, ""},
	} {
		s, _ := files{}.and(t, plain("a", c.change)).live(t)
		n := &s.Nodes[0]
		if service.Manageable(n) || oneLine(service.StopCommands(n)) != c.stop || len(service.StartCommands(n)) > 0 || service.Collateral(n) == "" {
			t.Errorf("%s: %s", name, told(s, ""))
		}
	}
}

func TestJoiningNeverEditsDockersFiles(t *testing.T) {
	const members = "a=http://a:2380,b=http://b:2380"
	env := func(state string) []string {
		return []string{"ETCD_NAME=a", "ETCD_INITIAL_CLUSTER=" + members, "ETCD_INITIAL_CLUSTER_STATE=" + state}
	}
	for name, c := range map[string]struct {
		change func(*box)
		want   string
	}{
		"set to join": {func(c *box) { c.Env = env("existing") }, "[] <nil>"},
		"under Compose": {func(c *box) { c.Env, c.Labels = env("new"), fixtures.ComposeLabels("etcd", "") },
			"In the service etcd of /srv/milvus/docker-compose.yml, set ETCD_INITIAL_CLUSTER_STATE=existing. "},
		"by docker run": {func(c *box) { c.Command = append(c.Command, "--initial-cluster", members) }, "`docker create`, on the same volumes and with --initial-cluster-state=existing,"},
		"by a config file": {func(c *box) {
			c.Command, c.Volumes = []string{"etcd", "--config-file=/c/e.yml"}, append(c.Volumes, "/srv/c:/c")
		}, "/srv/c/e.yml initial-cluster-state: existing\n"},
	} {
		root := files{"/srv/c/e.yml": "data-dir: /data\ninitial-cluster: " + members + "\n"}.and(t, plain("a", c.change)).lay(t)
		edits, err := distro.EditsToJoin(root, root+"/srv/etcd", members)
		if got := fmt.Sprint(edits, err); !strings.Contains(got, c.want) || slices.ContainsFunc(edits, func(e distro.Edit) bool { return strings.HasSuffix(e.File, ".json") }) {
			t.Errorf("%s: %s", name, got)
		}
	}
}
