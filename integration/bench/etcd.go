package main

import (
	"os"
	"slices"

	"github.com/freshet-io/freshet/integration/rig"
)

// server is the etcd of the current job. It outlives the job if the next one wants some of its data.
type server struct {
	version, dir string
	// member is nil while none runs.
	member *rig.Member
	loaded []dataSet
}

// provide makes sure that an etcd runs and has the data sets.
func (s *server) provide(needed []dataSet, load func(dataSet) error) error {
	if !slices.ContainsFunc(needed, s.has) {
		if err := s.startEmpty(); err != nil {
			return err
		}
	}
	for _, data := range needed {
		if s.has(data) {
			continue
		}
		if err := load(data); err != nil {
			return err
		}
		s.loaded = append(s.loaded, data)
	}
	return nil
}

func (s *server) has(data dataSet) bool { return slices.Contains(s.loaded, data) }

func (s *server) startEmpty() error {
	s.stop()
	member, err := rig.NewMember(s.version, s.dir, "--quota-backend-bytes=8000000000")
	if err != nil {
		return err
	}
	if err := member.Launch(); err != nil {
		return err
	}
	s.member = member
	return member.Ready()
}

func (s *server) stop() {
	if s.member == nil {
		return
	}
	s.member.Kill()
	_ = os.RemoveAll(s.dir)
	s.member = nil
	s.loaded = nil
}
