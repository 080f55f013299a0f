//! The directory's pages in Chromium: they show what is so, and a change hits only what its author saw.

use super::*;

#[test]
#[ignore = "needs RabbitMQ and Chromium: run tests/run"]
fn a_route_table_is_never_replaced_unseen_and_can_be_had_back() {
    let post = Post::new(|_| String::new());
    let alias = post.world.alias(1);
    let sender = post.world.mailbox(
        "sender",
        &format!("central_routes = 'hub'\naliases = ['{alias}']"),
    );
    post.enrol(&sender, "cargo");
    let browser = post.browser_at("/directory/routes");

    // A spreadsheet's file in GBK: a title, and one fixed rule for the alias with two recipients.
    let rule = format!("\r\ntype,sender,to,fixed\r\nFSU,{alias},PEKFMCA");
    let in_gbk = [
        b"\xc2\xb7\xd3\xc9",
        rule.as_bytes(),
        b"\xa1\xa2PEKFMCB,\xca\xc7\r\n",
    ]
    .concat();
    let file = post.world.path("hub.csv");
    std::fs::write(&file, in_gbk).unwrap();
    browser.click("#add-table");
    browser.upload("#table [type=file]", &file);
    browser.wait_until("return document.querySelector('#table [name=csv]').value.includes('是')");
    browser.write("#table [name=name]", "hub\n");
    browser.wait_for("#tables [data-id=hub] .number", "1");
    let first = post.console.get("/routes")["hub"].clone();
    assert_eq!(first, format!("路由{rule}、PEKFMCB,是\n").replace('\r', ""));
    post.admin(&["set-routes", "by-command", file.to_str().unwrap()]);
    assert!(
        post.console.get("/routes")["by-command"]
            .as_str()
            .unwrap()
            .contains("路由")
    );

    let sender = sender.opened();
    browser.wait_for("#tables [data-id=hub]", &sender.name);
    assert_eq!(
        post.operator_of("cargo").get("/routes"),
        json!({ "hub": first })
    );
    browser.click("#tables [data-id=hub] [data-open]");
    browser.wait_for("#table h2", "The route table hub");
    browser
        .run("document.querySelector('#table [name=message]').value = 'FSU/15\\n999-10000045PEKTNA/T1K3\\n'");
    browser.write("#table [name=from]", &format!("{}\n", sender.address));
    browser.wait_for("#tried", "PEKFMCA PEKFMCB");
    browser.screenshot("route-dialog");

    let second = "type,to\nFSU,PEKFMCC\nFWB,PEKFMCC\n";
    post.console.post(
        "/directory",
        json!({ "do": "set-routes", "name": "hub", "csv": second }),
    );
    browser.click("#table .primary");
    browser.wait_for("#table [role=alert]", "somebody has changed this");
    browser.press("Escape");
    browser.click("#add-table");
    assert_eq!(
        browser.run("return document.querySelector('#tried').textContent"),
        ""
    );
    browser.write("#table [name=name]", "HUB\n");
    browser.wait_for_mistake("#table", "name", "is taken");
    browser.press("Escape");
    assert_eq!(post.console.get("/routes")["hub"], second);

    browser.click("#tables [data-id=hub] form button");
    browser.confirm("Remove the route table hub?");
    browser.decline(&sender.name);
    browser.click("#earlier [data-id='hub 1'] button");
    browser.confirm("Route by hub as it was until");
    post.console
        .wait_for("/routes", |tables| tables["hub"] == first);
    post.admin(&["restore-routes", "hub", "2"]);
    assert_eq!(post.console.get("/routes")["hub"], second);
    assert!(post.admin(&["list", "route-versions"]).contains("shell"));
    browser.look_over("routes");

    browser.set_language("zh");
    browser.click("#add-table");
    browser.run("document.querySelector('#table [name=csv]').value = 'type,to\\nFSU,'");
    browser.write("#table [name=name]", "new\n");
    browser.wait_for_mistake("#table", "csv", "第 2 行：`to` 为空");
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
#[ignore = "needs RabbitMQ and Chromium: run tests/run"]
fn requests_and_members_show_what_is_so_and_ask_before_they_cut_off() {
    let post = Post::new(|_| String::new());
    let src = post.world.producer("", APPROVED);
    let offers =
        "[[offer]]\nname = 'first'\npath = 'in'\n[[offer]]\nname = 'second'\npath = 'other'";
    let dst = post.world.node("dst", offers);
    post.enrol(&src, "owners");
    post.enrol(&dst, "others");
    let (src, dst) = (src.started(), dst.started());
    let grid = format!("{}.grid", src.name);
    post.console
        .wait_for(&format!("/catalogue/{grid}"), |share| {
            share["places"][1].is_array()
        });
    let browser = post.browser_at(&format!("/catalogue/{grid}"));
    let row = format!("#requests [data-id='{grid} {}']", dst.name);
    let purpose_in = |place: &str| format!("[data-id='{} {place}'] [name=purpose]", dst.name);

    browser.write(&purpose_in("first"), "flood warnings\n");
    browser.wait_for("#waiting-count", "1");
    browser.write(&purpose_in("second"), "\n");
    browser.decline("saving it in second stops that");

    // The purpose changes while the owner is about to approve the one that is shown.
    browser.point_at(&format!("{row} [data-do=approve]"));
    post.admin(&["request", &grid, &dst.name, "--purpose", "resale"]);
    browser.wait_for("#held:not([hidden])", "held back");
    browser.click_here();
    browser.wait_for("#toasts", "somebody has changed this");
    browser.wait_for(&row, "resale");
    browser.click(&format!("{row} [data-do=approve]"));
    browser.wait_for("#toasts", &format!("{} may now have {grid}", dst.name));
    post.admin(&["request", &grid, &dst.name, "--purpose", "anything"]);
    browser.wait_for(&row, "Rewritten after the approval, which was for: resale");
    assert_eq!(post.console.get("/requests")[0]["place"], "first");
    assert_eq!(
        post.operator_of("owners").get("/requests")[0]["place"],
        Value::Null
    );

    browser.click(&format!("{row} [data-do=withdraw]"));
    browser.decline(&format!("Withdraw the request of {} for {grid}?", dst.name));
    browser.click(&format!("{row} [data-open=revoke]"));
    browser.wait_for("#revoke h2", &format!("{} for {grid}", dst.name));
    browser.wait_for("#revoke .danger", "Revoke");
    browser.press("Escape");

    browser.click("[data-open=describe]");
    post.admin(&["describe", &grid, "--title", "Grids"]);
    browser.write("#describe [name=title]", "Maps\n");
    browser.wait_for("#describe [role=alert]", "somebody has changed this");
    browser.press("Escape");
    browser.wait_for("#events", "title: Grids");
    browser.look_over("share");

    browser.open(&format!("{}/directory/rights", post.console.url));
    browser.write("#grant [name=shares]", &grid);
    browser.write("#grant [name=nodes]", &format!("{}、@prots\n", dst.name));
    browser.decline("No node is in the group @prots.");
    assert_eq!(post.console.get("/rights").as_array().unwrap().len(), 1);
    browser.look_over("rights");

    browser.open(&format!("{}/directory/requests", post.console.url));
    browser.wait_for(&format!("{row} .pill.ok"), "approved");
    post.admin(&["disable", &dst.name]);
    browser.wait_for(&format!("{row} .pill.major"), "node disabled");
    src.reload("");
    browser.wait_for(&format!("{row} .pill.major"), "share withdrawn");
    browser.look_over("requests");

    post.admin(&[
        "invite",
        "late",
        "--valid-for",
        "1ms",
        "--contact",
        "Duty desk, +86 10 5555 0100",
    ]);
    post.admin(&["remove", &dst.name]);
    browser.open(&format!("{}/directory/members", post.console.url));
    browser.wait_for("#members [data-id=late]", "invitation expired");
    browser.click(&format!(
        "#members [data-id='{}'] [data-do=invite]",
        dst.name
    ));
    browser.confirm(&format!("Invite {} again?", dst.name));
    browser.click("#secret[open] button");
    browser.wait_for(
        &format!("#members [data-id='{}'] .pill", dst.name),
        "invited",
    );
    browser.write("#invite [name=valid_for]", "2小时");
    browser.write("#invite [name=node]", "Late\n");
    browser.wait_for_mistake("#invite", "node", "is taken");
    browser.look_over("members");

    browser.open(&format!(
        "{}/directory/audit?node={}",
        post.console.url,
        dst.name.to_uppercase()
    ));
    browser.wait_for("#events", "flood warnings");
    browser.write("[name=share]", "gird\n");
    browser.wait_for_mistake("form.filters", "share", "No share is called “gird”");
    browser.write("[name=share]", &format!("{grid}\n"));
    browser.wait_for("#events", "resale");
    browser.look_over("audit");
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
#[ignore = "needs RabbitMQ and Chromium: run tests/run"]
fn a_category_is_found_from_any_page_and_moved_by_enter() {
    let post = Post::new(|_| String::new());
    let share = |number: u32| {
        let category = if number == 0 { "early" } else { ".." };
        format!(
            "[[share]]\nname = 's{number:02}'\npath = 'out/{number}'\ncategory = '{category}'\n"
        )
    };
    let src = post
        .world
        .node("src", &String::from_iter((0..51).map(share)));
    (0..51).for_each(|number| src.out().write(format!("{number}/file"), "x"));
    let src = src.started();
    post.console
        .wait_for("/catalogue", |found| found["more"] == true);
    let browser = post.browser_at("/catalogue");
    browser.write("[name=since]", "soon\n");
    browser.wait_for_mistake("form.filters", "since", "soon");
    browser.write("[name=since]", "2小时\n");
    browser.click("a.more");
    browser.wait_for("#shares tbody tr", ".s50");
    browser.click("#tree [data-id=early] a");
    browser.wait_for("#shares tbody tr", &format!("{}.s00", src.name));

    browser.click("#tree [data-id='..'] [data-open]");
    browser.write("#move [name=to]", "late\n");
    browser.wait_for("#tree [data-id=late]", "50");
    browser.write("#add-category [name=category]", "a/..\n");
    browser.wait_for_mistake("#add-category", "category", "more than dots");
    browser.write("#add-category [name=category]", "spare\n");
    browser.click("#tree [data-id=spare] form button");
    browser.confirm("Remove the category spare");
    post.console
        .wait_for("/categories", |all| all.as_array().unwrap().len() == 2);
    browser.look_over("catalogue");
    assert_eq!(browser.errors(), [""; 0]);
}
