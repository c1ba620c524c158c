/*
 * The socket to the driver. A request is JSON, and the driver replies in 64-bit words: with the
 * answer, with a refusal, or with a question of its own, after which it replies again.
 */
#include "serve.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/wait_event.h"

enum { ANSWER, REFUSAL, ASK_VALUE, ASK_PROBE, ASK_OFFSETS };

static int driver = -1;
void (*before_asking)(void);

static void Connect(void)
{
    /* A backend works in the data directory. */
    struct sockaddr_un address = {AF_UNIX, "../driver"};

    if (before_asking)
        strlcpy(address.sun_path, "../service", sizeof address.sun_path);
    driver = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (driver < 0 || connect(driver, (const struct sockaddr *)&address, sizeof address))
        ereport(ERROR, errcode(ERRCODE_FDW_UNABLE_TO_ESTABLISH_CONNECTION),
                errmsg("could not reach the driver: %m"));
}

/* Each transaction has a socket of its own, so nothing is left over from one that was cut short. */
void HangUp(void)
{
    if (driver >= 0)
        close(driver);
    driver = -1;
}

static void Transfer(char *data, size_t size, bool sending)
{
    while (size) {
        const ssize_t done = sending ? send(driver, data, size, MSG_DONTWAIT | MSG_NOSIGNAL)
                                     : recv(driver, data, size, MSG_DONTWAIT);

        if (done > 0) {
            data += done;
            size -= done;
        } else if (!done || (errno != EAGAIN && errno != EINTR)) {
            ereport(ERROR, errcode(ERRCODE_FDW_ERROR), errmsg("the driver has gone away"));
        } else {
            const int event = sending ? WL_SOCKET_WRITEABLE : WL_SOCKET_READABLE;

            WaitLatchOrSocket(MyLatch, WL_LATCH_SET | WL_EXIT_ON_PM_DEATH | event, driver, -1,
                              PG_WAIT_EXTENSION);
            ResetLatch(MyLatch);
            CHECK_FOR_INTERRUPTS();
        }
    }
}

static void Send(StringInfo body)
{
    const int64 size = body->len;
    char *framed = palloc(sizeof size + size);

    memcpy(framed, &size, sizeof size);
    memcpy(framed + sizeof size, body->data, size);
    Transfer(framed, sizeof size + size, true);
    pfree(framed);
}

bool IsConnected(void)
{
    return driver >= 0;
}

/* A message that gets no reply. */
void TellDriver(StringInfo message)
{
    PG_TRY();
    {
        if (driver < 0)
            Connect();
        Send(message);
    }
    PG_CATCH();
    {
        HangUp();
        PG_RE_THROW();
    }
    PG_END_TRY();
}

/* For clean-up, which may neither wait nor fail. Hanging up tells the driver as much, and more. */
void TellDriverAtOnce(const char *text)
{
    struct {
        int64 size;
        char text[NAMEDATALEN];
    } message;

    message.size = (int64)strlcpy(message.text, text, sizeof message.text);
    const ssize_t size = (ssize_t)sizeof message.size + message.size;

    if (driver >= 0 && send(driver, &message, size, MSG_DONTWAIT | MSG_NOSIGNAL) != size)
        HangUp();
}

static Message Receive(void)
{
    int64 size;

    Transfer((char *)&size, sizeof size, false);
    char *data = palloc(size);

    Transfer(data, size, false);
    return (Message){data, data + size};
}

static const char *Take(Message *message, int64 size)
{
    const char *start = message->at;

    if (size < 0 || (int64)TYPEALIGN(8, size) > message->end - start)
        elog(ERROR, "the driver's message is cut short");
    message->at += TYPEALIGN(8, size);
    return start;
}

int64 TakeWord(Message *message)
{
    return *(const int64 *)Take(message, sizeof(int64));
}

/* Gives NULL for no bytes. */
const char *TakeBytes(Message *message, int64 *size)
{
    *size = TakeWord(message);
    return *size ? Take(message, *size) : NULL;
}

static void AnswerQuestion(StringInfo out, int64 kind, Message *message, const Questions *questions)
{
    int64 size;

    if (kind == ASK_OFFSETS) {
        const char *zone = TakeBytes(message, &size);

        ListOffsets(out, zone ? pnstrdup(zone, size) : "");
        return;
    }
    const int64 number = TakeWord(message);

    if (number < 0 || number >= list_length(questions->expressions))
        elog(ERROR, "the driver asked about an unknown expression");
    Expr *expression = list_nth(questions->expressions, (int)number);

    if (kind == ASK_VALUE)
        DescribeResult(out, expression, questions->context);
    else
        ProbeExpression(out, expression, questions->context, message);
}

static int64 Converse(Message *reply, StringInfo request, const Questions *questions)
{
    if (driver < 0)
        Connect();
    for (;;) {
        Send(request);
        *reply = Receive();
        const int64 kind = TakeWord(reply);

        if (kind == ANSWER || kind == REFUSAL)
            return kind;
        resetStringInfo(request);
        AnswerQuestion(request, kind, reply, questions);
    }
}

/* A refusal may hold a SQLSTATE followed by a message. */
static void RaiseRefusal(Message *refusal)
{
    int64 size = 0;
    const char *text = refusal->at < refusal->end ? TakeBytes(refusal, &size) : NULL;

    /* The driver raises its own exception in place of this one. */
    if (!text || size < 5)
        ereport(ERROR, errcode(ERRCODE_FDW_ERROR), errmsg("the driver refused"));
    ereport(ERROR, errcode(MAKE_SQLSTATE(text[0], text[1], text[2], text[3], text[4])),
            errmsg_internal("%s", pnstrdup(text + 5, size - 5)));
}

/* The answer is in the current memory context. `request` is used up. */
Message Exchange(StringInfo request, const Questions *questions)
{
    Message reply;
    volatile int64 kind = REFUSAL;

    PG_TRY();
    {
        kind = Converse(&reply, request, questions);
    }
    PG_CATCH();
    {
        /* Half a conversation may be left, and the driver may be waiting to send more. */
        HangUp();
        PG_RE_THROW();
    }
    PG_END_TRY();
    if (kind == REFUSAL)
        RaiseRefusal(&reply);
    return reply;
}

/* An exchange about the statement that is being planned or run. */
Message AskDriver(StringInfo request, const Questions *questions)
{
    if (before_asking)
        before_asking();
    return Exchange(request, questions);
}
