package request

import (
	"context"
	"net/http"
)

// Client is where a request came from, which upstream does not tell storage.
type Client struct {
	UserAgent, Address string
	// ForwardedFor is what a proxy, such as the aggregator, says. A client can forge it.
	ForwardedFor string
}

type clientKey struct{}

// WithClients puts the client of each read into its context.
func WithClients(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Method == http.MethodGet {
			client := Client{UserAgent: req.UserAgent(), Address: req.RemoteAddr, ForwardedFor: req.Header.Get("X-Forwarded-For")}
			req = req.WithContext(context.WithValue(req.Context(), clientKey{}, client))
		}
		next.ServeHTTP(w, req)
	})
}

// ClientOf returns the zero value for a request that has not passed WithClients.
func ClientOf(ctx context.Context) Client {
	client, _ := ctx.Value(clientKey{}).(Client)
	return client
}
