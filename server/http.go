package server

func (s *Server) serveHTTP() {}
