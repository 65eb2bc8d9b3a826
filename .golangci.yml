version: "2"
run:
  build-tags: [all, failpoints]
linters:
  enable: [bodyclose, copyloopvar, depguard, errorlint, exhaustive, gocritic, intrange, misspell, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars, wastedassign]
  settings:
    depguard:
      # Imports point down the tree in docs/architecture.md. Each rule names a folder, and bars it to all that are below it.
      rules:
        ui:
          files: ["${config-path}/{restore,repair,inspect}/**", "${config-path}/internal/{drill,apply,history,bundle,diagnose,session,advice,plan,backups,facts,recovery,node,source,remote,store,format,etcd,base}/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/internal/ui, desc: it is higher in the tree}]
        drill:
          files: ["${config-path}/{restore,repair,inspect}/**", "${config-path}/internal/{apply,history,bundle,diagnose,session,advice,plan,backups,facts,recovery,node,source,remote,store,format,etcd,base}/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/internal/drill, desc: it is higher in the tree}]
        restore:
          files: ["${config-path}/{repair,inspect}/**", "${config-path}/internal/{apply,history,bundle,diagnose,session,advice,plan,backups,facts,recovery,node,source,remote,store,format,etcd,base}/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/restore, desc: it is higher in the tree}]
        repair:
          files: ["${config-path}/inspect/**", "${config-path}/internal/{apply,history,bundle,diagnose,session,advice,plan,backups,facts,recovery,node,source,remote,store,format,etcd,base}/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/repair, desc: it is higher in the tree}]
        apply:
          files: ["${config-path}/inspect/**", "${config-path}/internal/{history,bundle,diagnose,session,advice,plan,backups,facts,recovery,node,source,remote,store,format,etcd,base}/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/internal/apply, desc: it is higher in the tree}]
        inspect:
          files: ["${config-path}/internal/{history,bundle,diagnose,session,advice,plan,backups,facts,recovery,node,source,remote,store,format,etcd,base}/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/inspect, desc: it is higher in the tree}]
        carve:
          files: ["${config-path}/internal/{history,bundle,diagnose,session,advice,plan,backups,facts,recovery,node,source,remote,store,format,etcd,base}/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/internal/carve, desc: it is higher in the tree}]
        history:
          files: ["${config-path}/internal/{bundle,diagnose,session,advice,plan,backups,facts,recovery,node,source,remote,store,format,etcd,base}/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/internal/history, desc: it is higher in the tree}]
        bundle:
          files: ["${config-path}/internal/{diagnose,session,advice,plan,backups,facts,recovery,node,source,remote,store,format,etcd,base}/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/internal/bundle, desc: it is higher in the tree}]
        diagnose:
          files: ["${config-path}/internal/{session,advice,plan,backups,facts,recovery,node,source,remote,store,format,etcd,base}/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/internal/diagnose, desc: it is higher in the tree}]
        session:
          files: ["${config-path}/internal/{advice,plan,backups,facts,recovery,node,source,remote,store,format,etcd,base}/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/internal/session, desc: it is higher in the tree}]
        advice:
          files: ["${config-path}/internal/{plan,backups,facts,recovery,node,source,remote,store,format,etcd,base}/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/internal/advice, desc: it is higher in the tree}]
        plan:
          files: ["${config-path}/internal/{backups,facts,recovery,node,source,remote,store,format,etcd,base}/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/internal/plan, desc: it is higher in the tree}]
        backups:
          files: ["${config-path}/internal/{facts,recovery,node,source,remote,store,format,etcd,base}/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/internal/backups, desc: it is higher in the tree}]
        facts:
          files: ["${config-path}/internal/{recovery,node,source,remote,store,format,etcd,base}/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/internal/facts, desc: it is higher in the tree}]
        recovery:
          files: ["${config-path}/internal/{node,source,remote,store,format,etcd,base}/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/internal/recovery, desc: it is higher in the tree}]
        node:
          files: ["${config-path}/internal/{source,remote,store,format,etcd,base}/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/internal/node, desc: it is higher in the tree}]
        source:
          files: ["${config-path}/internal/{remote,store,format,etcd,base}/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/internal/source, desc: it is higher in the tree}]
        remote:
          files: ["${config-path}/internal/{store,format,etcd,base}/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/internal/remote, desc: it is higher in the tree}]
        store:
          files: ["${config-path}/internal/{format,etcd,base}/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/internal/store, desc: it is higher in the tree}]
        format:
          files: ["${config-path}/internal/{etcd,base}/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/internal/format, desc: it is higher in the tree}]
        etcd:
          files: ["${config-path}/internal/base/**", "!$test"]
          deny: [{pkg: github.com/etcdrescue/etcd-rescue/internal/etcd, desc: it is higher in the tree}]
        checker:
          files: ["${config-path}/internal/recovery/check/**", "!$test"]
          deny:
            - {pkg: github.com/etcdrescue/etcd-rescue/internal/recovery/measure, desc: the check shares no code with what it checks}
            - {pkg: github.com/etcdrescue/etcd-rescue/internal/recovery/evidence, desc: the check shares no code with what it checks}
            - {pkg: github.com/etcdrescue/etcd-rescue/internal/recovery/decide, desc: the check shares no code with what it checks}
    errcheck:
      # These return their receiver, for chaining.
      exclude-functions:
        - (*github.com/etcdrescue/etcd-rescue/internal/base/errs.Error).Because
        - (*github.com/etcdrescue/etcd-rescue/internal/base/errs.Error).Try
    exhaustive:
      default-signifies-exhaustive: true
    gocritic:
      disabled-checks: [appendAssign, ifElseChain]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: exported
          arguments: [disableStutteringCheck]
        - name: package-comments
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: error-return
        - name: error-naming
        - name: indent-error-flow
        - name: receiver-naming
        - name: unused-parameter
        - name: var-naming
  exclusions:
    presets: [std-error-handling]
    rules:
      # A new cause, premise or dispute must get its kind and its sentence. Elsewhere a switch may pick out a few cases.
      - path-except: internal/recovery/verdict/
        linters: [exhaustive]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/etcdrescue]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
