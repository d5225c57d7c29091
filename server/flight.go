package server

import "google.golang.org/grpc"

func (s *Server) registerFlight(*grpc.Server) {}
