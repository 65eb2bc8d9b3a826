package distro_test

import (
	"strings"
	"testing"
)

// Each file is saved as it stands, and as Windows saves it. A trap in the default place catches a setting passed over.
func TestFilesAsPeopleTypeThem(t *testing.T) {
	const env, unit, config, manifest = "/etc/etcd.env", units + "/etcd.service", "/etc/etcd/etcd.conf.yml", manifests + "/etcd.yaml"
	const service = "[Service]\nEnvironmentFile=/etc/etcd.env\nExecStart=/usr/bin/etcd $ARGS\n"
	kubeadm := sample(t, "kubeadm-etcd.yaml")
	longUnit := "[Service]\nExecStart=/usr/bin/etcd --name " + strings.Repeat("n", 9000) + " --data-dir /data\n"
	flag := func(lines string) string {
		return strings.NewReplacer("- --data-dir=/var/lib/etcd", lines, " path: /var/lib/etcd", " path: /data").Replace(kubeadm)
	}
	for name, c := range map[string]struct {
		files     files
		dir, says string
	}{
		"export and quotes":             {files{env: "  export\tETCD_DATA_DIR='/data' # moved\n"}, "/data", ""},
		"spaces around =":               {files{unit: service, env: "ETCD_DATA_DIR = \"/data\"  \n"}, "/data", ""},
		"a value over several lines":    {files{unit: service, env: "ARGS=\"--name a\n  --data-dir /data\n\"\n"}, "/data", ""},
		"a continued line":              {files{unit: service, env: "ARGS=--name a \\\n --data-dir=/data\n"}, "/data", ""},
		"a comment that ends in \\":     {files{unit: service, env: "# was C:\\\nETCD_DATA_DIR=/data\n;ETCD_DATA_DIR=/old\n"}, "/data", ""},
		"an apostrophe in a comment":    {files{env: "A=1 # don't\nETCD_DATA_DIR=/data\nB=2 # won't\n"}, "/data", ""},
		"a comment under systemd":       {files{unit: service, env: "ETCD_DATA_DIR=/data # moved\n"}, "/data", "part of the folder's name"},
		"a no-break space in a name":    {files{env: "ETCD_DATA_DIR\u00a0=/data\n"}, "", `"ETCD_DATA_DIR\u00a0" is not a variable's name`},
		"curly quotes":                  {files{env: "ETCD_DATA_DIR=“/data”\n"}, "", "curly quotes"},
		"an empty env file":             {files{env: ""}, "", "it is empty"},
		"an empty unit":                 {files{unit: ""}, "", "masked"},
		"a unit over several lines":     {files{unit: "[Service]\nExecStart=/usr/bin/etcd \\\n# why\n  --data-dir \\\n  \"/data\"\n"}, "/data", ""},
		"a unit's comment ending in \\": {files{unit: "[Service]\n# was \\\nExecStart=/usr/bin/etcd --data-dir /data\n"}, "/data", ""},
		"a stray line in a unit":        {files{unit: "[Unit]\nsee the wiki\n[Service]\nExecStart=/usr/bin/etcd --data-dir /data"}, "/data", ""},
		"a very long line in a unit":    {files{unit: longUnit}, "/data", ""},
		"flags with one hyphen":         {files{unit: "[Service]\nExecStart=/usr/bin/etcd -data-dir /data/etcd -name etcd\n"}, "/data/etcd", ""},
		"a word processor's dash":       {files{unit: "[Service]\nExecStart=/usr/bin/etcd –data-dir=/data\n"}, "", "plain hyphens"},
		"a flag and its value apart":    {files{manifest: flag("- --data-dir\n    - \"/var/lib/etcd\" # here")}, "/data", ""},
		"a flag and its value in one":   {files{manifest: flag("- --data-dir /var/lib/etcd")}, "", `does not understand "data-dir /var/lib/etcd"`},
		"a document marker":             {files{config: "# etcd\n---\n'data-dir': \"/data\"  # here\n"}, "/data", ""},
		"a tab":                         {files{manifest: strings.Replace(kubeadm, "\n  name:", "\n\tname:", 1)}, "", "indented with a tab"},
		"a no-break space in YAML":      {files{config: "name: a\ndata-dir:\u00a0/data\n"}, "", "line 2 has a no-break"},
		"a Markdown fence":              {files{config: "```yaml\ndata-dir: /data\n```\n"}, "", "line 1 is a Markdown fence"},
		"an error page":                 {files{manifest: "<html>404</html>\n"}, "", "error page"},
		"a list for a map":              {files{config: "- data-dir: /data\n"}, "", "not a YAML map"},
	} {
		for _, windows := range []bool{false, true} {
			node := files{"/var/lib/etcd/member/snap/db": ""}
			for path, content := range c.files {
				node[path] = content
				if windows {
					node[path] = "\ufeff" + strings.ReplaceAll(content, "\n", "\r\n")
				} else if strings.HasPrefix(content, "<") {
					node[path] = " " + content
				}
			}
			s, root := node.live(t)
			dir, said := "", strings.Join(s.Problems, "\n")
			for _, n := range s.Nodes {
				dir += strings.TrimPrefix(n.DataDir, root)
			}
			saysRight := strings.Contains(said, c.says) && (c.says != "" || said == "")
			if dir != c.dir || !saysRight {
				t.Errorf("%s, from Windows %v: found %q and said %q", name, windows, dir, said)
			}
		}
	}
}
