%% A channel interceptor that makes any RabbitMQ 4 want the configure permission for a passive declaration,
%% as 4.2.6 and 4.3.0 do.
-module(strict_passive).
-behaviour(rabbit_channel_interceptor).
-export([description/0, init/1, applies_to/0, intercept/3]).

description() -> [].

init(Channel) -> {rabbit_channel:get_user(Channel), rabbit_channel:get_vhost(Channel)}.

applies_to() -> ['queue.declare', 'exchange.declare'].

%% A declaration that is not passive needs that permission on every version, so all are checked alike.
intercept(Method, Content, Login) ->
    case element(1, Method) of
        'queue.declare' -> check(queue, element(3, Method), Login);
        'exchange.declare' -> check(exchange, element(3, Method), Login);
        _ -> ok
    end,
    {Method, Content}.

check(Kind, Name, {User, VirtualHost}) ->
    rabbit_access_control:check_resource_access(User, rabbit_misc:r(VirtualHost, Kind, Name), configure, #{}).
