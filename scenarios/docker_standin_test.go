package scenarios

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// dockerClient hands its arguments to the test, which plays the daemon.
const dockerClient = `#!/bin/sh
cd "${0%/*}"
echo "$*" >asking && mv asking request
while test -e request; do sleep 0.02; done
`

// dockerHost is a root with Docker's files, and a stand-in for docker. A container that is started runs real etcd once,
// on the host's paths, and its files then say what Docker's would.
type dockerHost struct {
	tool
	root, bin string
	boxes     map[string]*fixtures.DockerContainer
	cluster   *fixtures.Cluster
	etcd      *fixtures.Member
	// calls are the docker commands so far.
	calls []string
}

const containerPassword = "made-up-root-password"

// milvusHost is laid out as by Milvus's Compose file. Its etcd has been written to and stopped.
func milvusHost(t *testing.T, restart string) *dockerHost {
	d := &dockerHost{root: t.TempDir(), bin: t.TempDir(), cluster: fixtures.NewCluster(t, fixtures.V35, 1, 18)}
	d.tool = in(t, d.root).with("ETCD_RESCUE_ROOT="+d.root, "PATH="+d.bin+":"+programDir+":"+os.Getenv("PATH"))
	fixtures.WriteProgram(t, d.bin+"/docker", dockerClient)
	d.etcd = d.cluster.Members[0]
	d.etcd.Dir = d.root + "/srv/milvus/volumes/etcd"
	d.cluster.Start().Write(30).Stop()
	d.boxes = map[string]*fixtures.DockerContainer{"milvus-etcd": {
		Name: "milvus-etcd", Image: "localhost/coreos/etcd:v" + fixtures.V35, Restart: restart, State: fixtures.Exited,
		Command: strings.Fields("etcd -name m1 -advertise-client-urls=http://127.0.0.1:2379 -listen-client-urls http://0.0.0.0:2379 --data-dir /etcd " +
			"-initial-advertise-peer-urls " + d.etcd.PeerURL),
		Env:     []string{"ETCD_QUOTA_BACKEND_BYTES=4294967296", "ETCD_ROOT_PASSWORD=" + containerPassword},
		Volumes: []string{"/srv/milvus/volumes/etcd:/etcd"}, Labels: fixtures.ComposeLabels("etcd", ""),
	}, "milvus-standalone": {
		Name: "milvus-standalone", Image: "milvusdb/milvus:v2.6.8", Command: []string{"milvus", "run", "standalone"}, State: fixtures.Running,
		Env: []string{"ETCD_ENDPOINTS=etcd:2379"}, Labels: fixtures.ComposeLabels("standalone", "etcd:service_started:false"),
	}}
	for _, box := range d.boxes {
		box.Write(t, d.root)
	}
	return d
}

func (d *dockerHost) start(name string) {
	box := d.boxes[name]
	box.State, box.ExitCode = fixtures.Running, 0
	if name == "milvus-etcd" && !d.etcd.Running() {
		if d.etcd.Launch(); !d.etcd.Await(time.Minute) {
			d.etcd.Kill()
			if box.State, box.ExitCode = fixtures.Restarting, 2; box.Restart == "no" {
				box.State = fixtures.Exited
			}
		}
		// etcd logs each variable that it does not know, with its value.
		const variable = `{"level":"warn","msg":"unrecognized environment variable","environment-variable":"ETCD_ROOT_PASSWORD=` + containerPassword + "\"}\n"
		fixtures.WriteFile(d.t, d.root+box.LogFile(), fixtures.JSONLog(d.t, variable+d.etcd.Log()))
	}
	box.Write(d.t, d.root)
}

func (d *dockerHost) stop(name string) {
	if name == "milvus-etcd" {
		d.etcd.Stop()
	}
	if box := d.boxes[name]; box.State <= fixtures.Running {
		box.State = fixtures.StoppedByHand
		box.Write(d.t, d.root)
	}
}

// shell runs a script that must succeed, and meanwhile does what its docker commands ask.
func (d *dockerHost) shell(script string) outcome {
	d.t.Helper()
	var output strings.Builder
	cmd := exec.Command("bash", "-e", "-c", script)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = d.t.TempDir(), append(os.Environ(), d.env...), &output, &output
	ended := make(chan error, 1)
	go func() { ended <- cmd.Run() }()
	for polls := time.Tick(20 * time.Millisecond); len(ended) == 0; <-polls {
		if request, err := os.ReadFile(d.bin + "/request"); err == nil {
			d.obey(strings.Fields(string(request)))
			fixtures.Remove(d.t, d.bin+"/request")
		}
	}
	if err := <-ended; err != nil {
		d.t.Fatalf("%s: %v\n%s", script, err, &output)
	}
	return outcome{t: d.t, args: []string{script}, stdout: output.String()}
}

func (d *dockerHost) obey(words []string) {
	d.calls = append(d.calls, shell.Join(words...))
	if len(words) != 2 || d.boxes[words[1]] == nil || words[0] != "start" && words[0] != "stop" {
		d.t.Errorf("the stand-in does not know docker %s", words)
	} else if words[0] == "start" {
		d.start(words[1])
	} else {
		d.stop(words[1])
	}
}

// loseDB damages the member, and has Docker start it.
func (d *dockerHost) loseDB() {
	fixtures.LoseMetaPages(d.t, fixtures.DB(d.etcd.Dir))
	d.start("milvus-etcd")
}

// serves holds the etcd that the container runs to the acknowledged keys.
func (d *dockerHost) serves() {
	d.t.Helper()
	same(d.t, "whether etcd runs", d.etcd.Running(), true)
	d.cluster.Judge(d.cluster.Ledger.Acknowledged())
}
