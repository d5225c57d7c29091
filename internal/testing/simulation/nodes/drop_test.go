package nodes

import "testing"

func TestAPausedDropSparesTheNextTableOfItsName(t *testing.T) {
	for _, format := range formatNames {
		t.Run(format, func(t *testing.T) {
			s := newTranscript(t, format, 1)
			s.withBacklog()
			// 1. A marks the table as dropped, and stops before it lists the files.
			met := s.next(s.a, calls(theLake, "Walk", ""), pausesBefore)
			done := s.start(func() error { return s.a.Drop(ctx, tableName) })
			<-met
			settle()
			// 2. B finishes the drop, and fills a table of that name.
			s.evict(s.a.id)
			check(s.b.member.Beat(ctx))
			s.b.create(tableName, format, 1, nil)
			s.ok(converge(s.b))
			s.ok(s.b.do(add(anonymous, 7, 0, 1)))
			s.ok(s.b.do(tier))
			// 3. A resumes.
			s.a.resume()
			s.land()
			s.ok(<-done)
			s.expectAfresh("0=7 1=7")
		})
	}
}
